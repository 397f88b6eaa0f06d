#pragma once

#include <string>

#include "text/records.h"
#include "text/text_input.h"

namespace chmc {

/// Adds each row of a Parquet file as an object of its columns. Strings are not checked to be UTF-8.
/// Parquet is read from its end, so a pipe is held whole.
void read_parquet_records(const std::string& path, TextInput& input, TextRecords& records);

}  // namespace chmc
