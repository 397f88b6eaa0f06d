#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace chmc {

std::string lower_case(std::string_view text);

/// The fewest letters to add, drop or change.
size_t edit_distance(std::string_view from, std::string_view to);

/// Refuses `name` as an unknown `kind` (such as "recipe key"), listing the known ones and naming one that is near.
[[noreturn]] void refuse_unknown(std::string_view kind, std::string_view name, const std::vector<std::string>& known);

}  // namespace chmc
