#pragma once

#include "base/tensor.h"

namespace chmc {

/// [rows, columns] uint8 codes to [rows, ceil(columns * bits / 32)] int32. Code j of a row starts at bit j * bits,
/// counted from the low bit of the row's first word; spare bits are zero.
Tensor pack_bits(const Tensor& codes, int bits);

/// The inverse. Refuses words of the wrong type or number.
Tensor unpack_bits(const Tensor& words, int bits, int64_t columns);

}  // namespace chmc
