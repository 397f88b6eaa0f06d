#pragma once
// An instrument's result is made of rows, each a JSON object. A path such as "pre/d90" leads to a value within one.

#include <string>
#include <vector>

#include "base/json.h"

namespace chmc {

inline Json::json_pointer pointer(const std::string& path) { return Json::json_pointer("/" + path); }

inline double number(const Json& row, const std::string& path) { return row.at(pointer(path)); }

inline std::vector<double> numbers(const Json& rows, const std::string& path) {
  std::vector<double> values;
  for (const Json& row : rows) values.push_back(number(row, path));
  return values;
}

}  // namespace chmc
