#pragma once

#include <vector>

#include "base/tensor.h"

namespace chmc {

/// The cost of errors along one side of a matrix, factored for a sweep: in the order of `order`, the covariance is
/// feedback * diag(pivots) * feedback^T. Entry j is rounded from w_j + sum over k < j of error_k * feedback[k][j], and
/// its own rounding error then costs pivots[j]. This is GPTQ (Frantar et al., 2022) with one Cholesky and no inverse.
struct Metric {
  Tensor order;     // [n] int64
  Tensor feedback;  // [n, n] unit upper triangular; undefined for the identity
  Tensor pivots;    // [n], positive

  /// No feedback, and the natural order.
  static Metric diagonal(const Tensor& weights);

  /// [n] values in the sweep's order, put back in their natural one.
  Tensor unordered(const Tensor& values) const;
  /// The metric of weights that are multiplied by `scales` [n], given in natural order.
  Metric for_scaled(const Tensor& scales) const;
  /// rows [m, n] * covariance^-1, in natural order.
  Tensor divide(const Tensor& rows) const;
};

/// H + shrinkage * diag(H) + damping * mean(diag H) * I. Shrinkage keeps the sweep from overfitting the calibration
/// text, as it distrusts correlations in proportion to each input's own energy.
struct Regulariser {
  double shrinkage = 0;
  double damping = 0;

  /// The diagonal after regularising, which is positive even for a covariance of zeros.
  Tensor diagonal(const Tensor& energies) const;
};

struct Factored {
  Metric metric;
  /// What it took to make the covariance positive definite. If nothing did, the metric has no feedback.
  double damping = 0;
};

Factored factor(const Tensor& covariance, const Regulariser& regulariser, const Tensor& order);

/// The metric along a matrix's rows, from E[g g^T] of its output's gradient, or from the diagonal of that.
Metric row_metric(const Tensor& gradients, double shrinkage, bool reorder);

/// Falling energy, but with each aligned run of each of the `groups` sizes kept together. Inputs that go first have
/// the most others to absorb their errors. Sizes that do not nest leave only the natural order.
Tensor falling_order(const Tensor& energies, std::vector<int64_t> groups);

}  // namespace chmc
