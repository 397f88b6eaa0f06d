#pragma once
// What --field names: a key, or a path of keys such as "paragraphs.context", which passes through lists.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace chmc {

/// The names that a --field offers: all of it, and then each part between commas.
std::vector<std::string> field_names(std::string_view field);

/// Whether the path is this key, or goes through it.
bool starts_at(std::string_view path, std::string_view key);

/// Visits each value at the path, with the object that holds it. False if there is none.
bool visit_field(const Json& value, std::string_view path,
                 const std::function<void(const Json& holder, const Json& found)>& visit);

/// The paths at which a record has text or a chat; failing those, the blank ones, where others may have it.
std::vector<std::string> text_fields(const Json& record);

}  // namespace chmc
