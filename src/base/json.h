#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace chmc {

using Json = nlohmann::json;

constexpr int kMaxJsonDepth = 128;
/// Keys count too. The tokenizer of Gemma 3 has about two million.
constexpr int64_t kMaxJsonValues = int64_t{1} << 23;

/// Parses a user's JSON as Python does, so with NaN, Infinity and -Infinity; half a surrogate pair becomes U+FFFD.
/// `origin` names the file in the InputError for bad syntax, or for passing a limit, which costs no memory.
Json parse_json(std::string_view text, std::string_view origin, int64_t max_values = kMaxJsonValues);

/// On one line. Here and below, bytes that are not UTF-8 are replaced, and numbers that are not finite are null.
std::string json_line(const Json& value);
/// Indented, with a last newline.
std::string pretty_json(const Json& value);
/// As pretty_json(), but with NaN and Infinity as Python writes them: for a model's own files.
std::string python_json(Json value);

}  // namespace chmc
