#include "calibration/branch_moments.h"

#include <ATen/ops/linalg_vector_norm.h>

#include <algorithm>

#include "base/workers.h"
#include "model/finite.h"

namespace chmc {

Tensor token_lengths(const Tensor& values) {
  return at::linalg_vector_norm(values.flatten(0, -2), 2, {1}, /*keepdim=*/true).clamp_min(1e-30);
}

Tensor sink_tempering(const Tensor& stream) {
  constexpr double kOrdinaryReach = 2;
  const Tensor lengths = token_lengths(stream);
  return (kOrdinaryReach * lengths.median() / lengths).clamp_max(1);
}

Tensor stray_tempering(const Linear& output, const Tensor& inputs, const Tensor& wanted, const Tensor& lengths) {
  constexpr double kOrdinaryReach = 4;
  constexpr double kMostError = 0.5;  // as a share of the stream's length
  // Only a token with an unusual input or target can have such an error, which spares the product for the rest.
  const auto is_unusual = [](const Tensor& values) {
    const Tensor own = token_lengths(values);
    return own > kOrdinaryReach * own.median();
  };
  const Tensor tokens = is_unusual(inputs).logical_or(is_unusual(wanted)).flatten().nonzero().flatten();
  const Tensor errors =
      token_lengths(wanted.index_select(0, tokens) - inputs.index_select(0, tokens).mm(output.weight().t()));
  const Tensor allowed = kMostError * lengths.maximum(lengths.median()).index_select(0, tokens);
  return at::ones_like(lengths).index_copy_(0, tokens, (allowed / errors).clamp_max(1));
}

BranchMoments::BranchMoments(const Sublayer& sublayer)
    : spec_(*sublayer.spec), experts_per_token_(sublayer.router ? sublayer.architecture->experts_per_token : 1) {
  for (const Linear& output : sublayer.outputs) {
    moments_.emplace_back(output.weight().size(1), output.weight().options());
    tempered_away_.push_back(at::zeros({output.weight().size(1)}, output.weight().options()));
  }
}

void BranchMoments::add(const std::vector<Branch>& branches, const Tensor& tempering) {
  for (size_t index = 0; index < branches.size(); ++index) {
    const Branch& branch = branches[index];
    Tensor inputs = branch.weighted();
    if (tempering.defined()) {
      const Tensor shares = branch.tokens.defined() ? tempering.index_select(0, branch.tokens) : tempering;
      const Tensor few = (shares.flatten() < 1).nonzero().flatten();
      tempered_away_[index].add_(
          (inputs.index_select(0, few).square() * (1 - shares.index_select(0, few).square())).sum(0));
      inputs = inputs * shares;
    }
    moments_[index].add(inputs);
    routed_ += inputs.size(0);
  }
}

std::vector<InputStatistics> BranchMoments::finish() && {
  constexpr double kExpertFloor = 0.05;
  std::vector<InputStatistics> statistics;
  double level = 0;
  const int64_t tokens = std::max<int64_t>(1, workers().sum(routed_ / experts_per_token_));
  for (size_t index = 0; index < moments_.size(); ++index) {
    statistics.push_back(std::move(moments_[index]).finish(routed_ / experts_per_token_));
    workers().sum(tempered_away_[index]);
    statistics.back().tempered_away = tempered_away_[index] / tokens;
    check_activations(statistics.back().covariance.diagonal(), spec_.outputs[index].weight);
    level += to_number(statistics.back().covariance.diagonal().mean()) / static_cast<double>(moments_.size());
  }
  if (statistics.size() > 1) {  // An expert that this text hardly used will be used by another.
    for (const InputStatistics& expert : statistics) expert.covariance.diagonal().add_(kExpertFloor * level);
  }
  return statistics;
}

}  // namespace chmc
