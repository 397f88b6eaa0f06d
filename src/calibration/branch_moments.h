#pragma once

#include <vector>

#include "model/sublayer.h"
#include "solver/moments.h"

namespace chmc {

/// [tokens, 1]: how much each token's error counts in what is added to `stream`. The next norm divides by the
/// stream's length, so the few tokens whose stream is far longer than the rest, attention sinks, count less.
Tensor sink_tempering(const Tensor& stream);

/// The statistics of what a sublayer's output layers read.
class BranchMoments {
 public:
  explicit BranchMoments(const Sublayer& sublayer);

  /// `tempering` is from sink_tempering(), or undefined.
  void add(const std::vector<Branch>& branches, const Tensor& tempering);
  /// One for each output layer. Refuses activations that overflowed.
  std::vector<InputStatistics> finish() &&;

 private:
  const SublayerSpec& spec_;
  std::vector<Moments> moments_;
  int64_t routed_ = 0;  // tokens, each counted for every expert that it reached
  int64_t experts_per_token_;
};

}  // namespace chmc
