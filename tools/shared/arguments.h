#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace chmc::tools {

enum class OptionKind : uint8_t { kUnknown, kFlag, kTakesValue };

/// The words of a command line after the program's name, with -o=x as two. Refuses the slips that the parser would
/// take for something else: --name= and --name before another option, -name, and long dashes.
std::vector<std::string> checked_arguments(std::span<char* const> words,
                                           const std::function<OptionKind(const std::string&)>& kind_of);

}  // namespace chmc::tools
