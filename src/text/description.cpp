#include "text/description.h"

#include <algorithm>
#include <cstdint>

#include "base/check.h"
#include "text/unicode.h"

namespace chmc {
namespace {

constexpr int64_t kMaxTokens = int64_t{1} << 24;
constexpr size_t kMaxPatternBytes = 16384;
constexpr size_t kMaxComponents = 16;

void flatten(const Json& component, std::string_view list_key, std::vector<const Json*>& found) {
  if (component.at("type") != "Sequence") {
    found.push_back(&component);
    return;
  }
  for (const Json& member : elements(component.at(list_key))) flatten(member, list_key, found);
}

}  // namespace

const std::string& text_setting(const Json& component, std::string_view key, size_t max_bytes) {
  const auto& text = component.at(key).get_ref<const std::string&>();
  if (text.size() > max_bytes)
    refuse("tokenizer.json: a {:?} has {} bytes; the limit is {}", key, text.size(), max_bytes);
  if (find_invalid_utf8(text)) refuse("tokenizer.json: the {:?} {:?} is not valid UTF-8", key, text);
  return text;
}

Token token_id(const Json& value) {
  const int64_t id = value.is_number_integer() ? value.get<int64_t>() : -1;
  if (id < 0 || id >= kMaxTokens)
    refuse("tokenizer.json: a token id is not a whole number from 0 to {}", kMaxTokens - 1);
  return static_cast<Token>(id);
}

std::vector<std::pair<std::string_view, std::string_view>> merges_of(const Json& model) {
  std::vector<std::pair<std::string_view, std::string_view>> merges;
  for (const Json& merge : elements(model.at("merges"))) {
    const auto joined = merge.is_string() ? merge.get<std::string_view>() : "";
    if (joined.starts_with("#version")) continue;
    if (merge.is_array() && merge.size() == 2) {
      merges.emplace_back(merge[0].get<std::string_view>(), merge[1].get<std::string_view>());
    } else if (std::ranges::count(joined, ' ') == 1) {
      merges.emplace_back(joined.substr(0, joined.find(' ')), joined.substr(joined.find(' ') + 1));
    } else {
      refuse("tokenizer.json: merge {} is neither two strings nor one string with one space", merges.size() + 1);
    }
  }
  return merges;
}

Pattern pattern_setting(const Json& component) {
  const Json& pattern = component.at("pattern");
  if (pattern.contains("String")) return Pattern::literal(text_setting(pattern, "String", kMaxPatternBytes));
  return Pattern::oniguruma(text_setting(pattern, "Regex", kMaxPatternBytes));
}

std::vector<const Json*> components(const Json& description, std::string_view key, std::string_view list_key) {
  std::vector<const Json*> found;
  if (description.contains(key) && !description.at(key).is_null()) flatten(description.at(key), list_key, found);
  if (found.size() > kMaxComponents) {
    refuse("tokenizer.json: the {} has {} steps; the limit is {}", key, found.size(), kMaxComponents);
  }
  return found;
}

}  // namespace chmc
