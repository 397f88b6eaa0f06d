#include "grid/rotation.h"

#include <ATen/ops/kron.h>

#include <bit>
#include <cmath>
#include <numbers>
#include <random>

namespace chmc {

Tensor seeded_rotation(int64_t size, uint64_t seed) {
  const int64_t odd = size >> std::countr_zero(static_cast<uint64_t>(size));
  const Tensor index = at::arange(odd, at::kDouble);
  const Tensor angles = index.outer(index) * (2 * std::numbers::pi / static_cast<double>(odd));
  Tensor rotation = ((angles.cos() + angles.sin()) / std::sqrt(size)).to(at::kFloat);
  const Tensor butterfly = at::tensor({1.0F, 1.0F, 1.0F, -1.0F}).view({2, 2});
  while (rotation.size(0) < size) rotation = at::kron(rotation, butterfly);

  std::mt19937_64 bits(seed);
  const Tensor signs = at::empty({size, 1});
  for (float& sign : elements<float>(signs)) sign = bits() % 2 == 0 ? 1 : -1;
  return rotation.mul_(signs);
}

}  // namespace chmc
