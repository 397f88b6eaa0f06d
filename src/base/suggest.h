#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace chmc {

std::string lower_case(std::string_view text);

/// Refuses `name` as an unknown `kind` (such as "recipe key"), naming the nearest of the known ones.
[[noreturn]] void refuse_unknown(std::string_view kind, std::string_view name, const std::vector<std::string>& known);

}  // namespace chmc
