#pragma once

#include <vector>

#include "model/sublayer.h"
#include "solver/moments.h"

namespace chmc {

/// [tokens, 1]: how much each token's error counts in what is added to `stream`. The next norm divides by the
/// stream's length, so the few tokens whose stream is far longer than the rest, attention sinks, count less.
Tensor sink_tempering(const Tensor& stream);

/// [tokens, 1]: how much each token counts where `output` is fitted to give `wanted` from `inputs`, beside a stream of
/// `lengths` [tokens, 1]. Rounding can turn an ordinary token into a sink. Its error is then a hundred times any
/// other's, and counted in full it would have the fit remove the weights that make the real sinks.
Tensor stray_tempering(const Linear& output, const Tensor& inputs, const Tensor& wanted, const Tensor& lengths);

/// [tokens, 1]
Tensor token_lengths(const Tensor& values);

/// The statistics of what a sublayer's output layers read.
class BranchMoments {
 public:
  explicit BranchMoments(const Sublayer& sublayer);

  /// `tempering` is [tokens, 1], or undefined.
  void add(const std::vector<Branch>& branches, const Tensor& tempering);
  /// One for each output layer. Refuses activations that overflowed.
  std::vector<InputStatistics> finish() &&;

 private:
  const SublayerSpec& spec_;
  std::vector<Moments> moments_;
  std::vector<Tensor> tempered_away_;  // sums over tokens
  int64_t routed_ = 0;                 // tokens, each counted for every expert that it reached
  int64_t experts_per_token_;
};

}  // namespace chmc
