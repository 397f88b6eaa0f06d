#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace chmc {

using Json = nlohmann::json;

constexpr int kMaxJsonDepth = 128;

/// Parses a user's JSON. `origin` names the file in the InputError for bad syntax or too deep nesting.
Json parse_json(std::string_view text, std::string_view origin);

/// On one line. Here and below, bytes that are not UTF-8 are replaced.
std::string json_line(const Json& value);
/// Indented, with a last newline.
std::string pretty_json(const Json& value);

}  // namespace chmc
