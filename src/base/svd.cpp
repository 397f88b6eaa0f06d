#include "base/svd.h"

#include <ATen/ops/linalg_qr.h>
#include <ATen/ops/linalg_svd.h>

#include "base/random.h"

namespace chmc {
namespace {

Tensor orthonormal(const Tensor& columns) { return std::get<0>(at::linalg_qr(columns)); }

}  // namespace

Svd randomized_svd(const Tensor& matrix, int64_t rank, int power_iterations, uint64_t seed) {
  Tensor basis = Random(seed).normal({matrix.size(1), rank}).to(matrix.options());
  for (int iteration = 0; iteration < power_iterations; ++iteration) {
    basis = orthonormal(matrix.t().mm(orthonormal(matrix.mm(basis))));
  }
  return refined_svd(matrix, basis);
}

Svd refined_svd(const Tensor& matrix, const Tensor& basis) {
  const Tensor range = orthonormal(matrix.mm(basis));
  const auto [right, values, rotation] = at::linalg_svd(matrix.t().mm(range), /*full_matrices=*/false);
  return {.left = range.mm(rotation.t()), .values = values, .right = right.t()};
}

}  // namespace chmc
