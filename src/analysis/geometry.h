#pragma once
// The linear algebra of the instruments. A cloud is [tokens, width]. Each result is a part of the JSON report.

#include <cstdint>

#include "base/json.h"
#include "base/tensor.h"

namespace chmc {

/// The study calls a drift low-dimensional up to this d90, and looks for it in this many axes of the cone.
constexpr int64_t kFewAxes = 30;

/// A floor under divisors.
constexpr double kTiny = 1e-30;

/// The principal components of a cloud.
struct Components {
  Tensor cloud;    // fp64
  Tensor centred;  // fp64
  Tensor shares;   // of the energy, falling; all 0 if there is none
  Tensor axes;     // [width, at most kFewAxes]: the leading ones that hold any energy

  explicit Components(const Tensor& points);
};

Tensor centred(const Tensor& cloud);

// Of the vectors along the last dimension, which is kept. A vector of zeros is its own direction.
Tensor lengths_of(const Tensor& vectors);
Tensor directions_of(const Tensor& vectors);

/// d90 and effective_rank of a matrix as it is; both are 0 for a matrix of zeros.
Json measure_spectrum(const Tensor& matrix);

/// Those two of the centred cloud, top3_share, and mean_cosine over all pairs of different tokens.
Json measure_cone(const Tensor& cloud);

/// The coordinates of some points on the three leading axes of a cloud.
Json project(const Components& cloud, const Tensor& points);

/// d90, effective_rank, cap30, overlap, relative_size and verdict of post - pre.
Json measure_block_drift(const Components& pre, const Tensor& post);

/// d90, effective_rank and relative_size of what an `error` in a layer's weights adds to its outputs for these inputs.
Json measure_layer_drift(const Tensor& inputs, const Tensor& outputs, Tensor error);

/// The mean over tokens of the cosine between a token's two vectors.
double mean_cosine(const Tensor& pre, const Tensor& post);

}  // namespace chmc
