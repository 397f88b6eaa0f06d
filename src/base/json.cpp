#include "base/json.h"

#include "base/check.h"

namespace chmc {
namespace {

// The parser itself does not recurse, but copying and printing a value do.
bool nests_deeper(const Json& value, int levels) {
  if (!value.is_structured()) return false;
  if (levels == 0) return true;
  for (const Json& child : value) {
    if (nests_deeper(child, levels - 1)) return true;
  }
  return false;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  Json value;
  try {
    value = Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    refuse("{} is not valid JSON: {}", origin, message.substr(message.find("] ") + 2, 200));
  }
  if (nests_deeper(value, kMaxJsonDepth)) refuse("{} nests deeper than {} levels", origin, kMaxJsonDepth);
  return value;
}

std::string json_line(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string pretty_json(const Json& value) { return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

}  // namespace chmc
