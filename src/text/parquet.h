#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace chmc {

/// Picks one of a table's columns, given all their names.
using ColumnChooser = std::function<std::string(const std::vector<std::string>&)>;

/// Hands over the chosen column in each row of a Parquet file, as a list of strings and nulls or as a
/// list of {"role", "content"}. Any other column is refused. Strings are not checked to be UTF-8.
void read_parquet_column(std::string_view bytes, std::string_view origin, const ColumnChooser& choose,
                         const std::function<void(const Json&)>& sink);

}  // namespace chmc
