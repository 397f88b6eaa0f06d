#pragma once

#include <string>
#include <string_view>

#include "base/tensor.h"

namespace chmc {

/// 32 hexadecimal digits.
std::string digest(std::string_view bytes);
/// Of its type, shape and values.
std::string tensor_digest(const Tensor& tensor);

}  // namespace chmc
