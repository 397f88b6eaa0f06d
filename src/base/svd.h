#pragma once

#include <cstdint>

#include "base/tensor.h"

namespace chmc {

/// matrix ~ left * diag(values) * right, with the values falling.
struct Svd {
  Tensor left;    // [rows, rank], orthonormal columns
  Tensor values;  // [rank]
  Tensor right;   // [rank, columns], orthonormal rows
};

/// The leading `rank` components, by subspace iteration without oversampling (Halko, Martinsson and Tropp, 2011).
Svd randomized_svd(const Tensor& matrix, int64_t rank, int power_iterations, uint64_t seed);

/// One round of subspace iteration from a guess at the right vectors, `basis` [columns, rank].
Svd refined_svd(const Tensor& matrix, const Tensor& basis);

}  // namespace chmc
