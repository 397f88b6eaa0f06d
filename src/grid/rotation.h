#pragma once

#include <cstdint>

#include "base/tensor.h"

namespace chmc {

/// An orthogonal [size, size] matrix of Hadamard type, the same on every machine: random signs down the rows of the
/// Kronecker product of a Hartley matrix, for the odd part of `size`, and a Walsh-Hadamard matrix.
Tensor seeded_rotation(int64_t size, uint64_t seed);

}  // namespace chmc
