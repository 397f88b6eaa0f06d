#pragma once

#include "text/records.h"
#include "text/text_input.h"

namespace chmc {

/// Adds the values in a JSON or JSON Lines file. A long list is parsed an item at a time, and never held whole.
void read_json_records(TextInput& input, TextRecords& records);

}  // namespace chmc
