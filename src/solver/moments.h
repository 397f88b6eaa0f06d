#pragma once

#include "base/tensor.h"

namespace chmc {

/// What calibration knows about the input x that some layers share.
struct InputStatistics {
  Tensor covariance;  // [n, n] E[x x^T]
  Tensor mean;        // [n]
  int64_t tokens = 0;
  Tensor tempered_away;  // [n]: what the diagonal lacks because some tokens count less; undefined if none do
};

/// Sums x x^T over tokens, computing only the upper triangle.
class Moments {
 public:
  Moments(int64_t width, const at::TensorOptions& options);

  /// [..., width]
  void add(const Tensor& inputs);
  /// The means over all workers. `tokens` is this worker's count, which exceeds the number added where an expert saw
  /// only some. Ends the summing.
  InputStatistics finish(int64_t tokens) &&;
  InputStatistics finish() && { return std::move(*this).finish(tokens_); }

 private:
  Tensor products_;
  Tensor sum_;
  int64_t tokens_ = 0;
};

}  // namespace chmc
