#include "analysis/cache_rounding.h"

#include <ATen/ops/bucketize.h>

#include <cmath>
#include <numbers>

#include "analysis/geometry.h"
#include "base/random.h"
#include "grid/group_rounding.h"
#include "grid/lloyd_max.h"
#include "grid/rotation.h"

namespace chmc {
namespace {

constexpr uint64_t kSeed = 42;

Tensor as_stored(const Tensor& scalars) {
  return scalars.clamp(-kLargestHalf, kLargestHalf).to(at::kHalf).to(at::kFloat);
}

}  // namespace

CacheFilter plain_rounding(int bits) {
  return [steps = (1 << bits) - 1](const Tensor& vectors) {
    const Tensor least = as_stored(vectors.amin(-1, /*keepdim=*/true));
    const Tensor step = as_stored((vectors.amax(-1, /*keepdim=*/true) - least) / steps).clamp_min(kTiny);
    return (((vectors - least) / step).round().clamp(0, steps) * step) + least;
  };
}

CacheFilter turboquant(int bits, int64_t width, at::Device device) {
  const Tensor rotation = seeded_rotation(width, kSeed).to(device);
  // A coordinate of a random direction has a variance of 1 / width.
  const Tensor levels = at::tensor(lloyd_max_levels(bits)).to(device) / std::sqrt(width);
  const Tensor borders = (levels.slice(0, 1) + levels.slice(0, 0, -1)) / 2;
  return [=](const Tensor& vectors) {
    const Tensor rotated = directions_of(vectors).matmul(rotation).contiguous();
    return levels.take(at::bucketize(rotated, borders)).matmul(rotation.t()) * as_stored(lengths_of(vectors));
  };
}

CacheFilter turboquant_with_qjl(int bits, int64_t width, at::Device device) {
  const CacheFilter coarse = turboquant(bits - 1, width, device);
  const Tensor sketch = Random(kSeed).normal({width, width}).to(device);
  const double gain = std::sqrt(std::numbers::pi / 2) / static_cast<double>(width);
  return [=](const Tensor& vectors) {
    const Tensor rounded = coarse(vectors);
    const Tensor rest = vectors - rounded;
    return rounded + (rest.matmul(sketch.t()).sign().matmul(sketch) * (as_stored(lengths_of(rest)) * gain));
  };
}

}  // namespace chmc
