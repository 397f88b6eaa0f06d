#pragma once

#include <fmt/format.h>

#include <utility>

#include "chmc/error.h"

namespace chmc {

/// Refuses the user's input, with one line that names the cause.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

/// Gives up for a reason that is not the input's fault.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace chmc
