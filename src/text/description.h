#pragma once
// What the readers of tokenizer.json's parts share. A value of the wrong type throws Json::exception.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "text/pattern.h"
#include "text/tokenizer.h"

namespace chmc {

/// The value of an optional key, which files also write as null.
template <typename T>
T setting(const Json& component, std::string_view key, const T& otherwise) {
  const auto found = component.find(key);
  return found == component.end() || found->is_null() ? otherwise : found->get<T>();
}

inline const Json::array_t& elements(const Json& list) { return list.get_ref<const Json::array_t&>(); }

/// A string that is valid UTF-8 and has at most `max_bytes`.
const std::string& text_setting(const Json& component, std::string_view key, size_t max_bytes);

Token token_id(const Json& value);

/// The two halves of each of a model's merges, in order of rank. They point into `model`.
std::vector<std::pair<std::string_view, std::string_view>> merges_of(const Json& model);

/// The "pattern" of a Split or a Replace.
Pattern pattern_setting(const Json& component);

/// The components under `key` in order, with each Sequence replaced by those that it lists under `list_key`.
std::vector<const Json*> components(const Json& description, std::string_view key, std::string_view list_key);

}  // namespace chmc
