#pragma once

#include <cstdint>

#include "base/tensor.h"

namespace chmc {

/// left [rows, rank] * right [rank, columns], in fp16 as they are stored.
struct LowRank {
  Tensor left;
  Tensor right;

  Tensor product() const { return left.to(at::kFloat).mm(right.to(at::kFloat)); }
};

struct LowRankOptions {
  int64_t rank = 0;
  int power_iterations = 5;
  uint64_t seed = 0;
  Tensor cone_axis;  // [columns]; if defined, the first component is the weights' action along this direction
};

/// The components that explain most of `weights` when column j counts energies[j] times. Zero if rounding them to
/// fp16 would leave a larger error than no factors at all.
LowRank weighted_low_rank(const Tensor& weights, const Tensor& energies, const LowRankOptions& options);

}  // namespace chmc
