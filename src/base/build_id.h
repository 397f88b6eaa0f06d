#pragma once

#include <string>

namespace chmc {

/// The linker's hash of this library, in hexadecimal digits. It changes whenever the code does.
std::string build_id();

}  // namespace chmc
