#include "calibration/branch_moments.h"

#include <ATen/ops/linalg_vector_norm.h>

#include "model/finite.h"

namespace chmc {

Tensor sink_tempering(const Tensor& stream) {
  constexpr double kOrdinaryReach = 2;
  const Tensor lengths = at::linalg_vector_norm(stream.flatten(0, 1), 2, {1}, /*keepdim=*/true).clamp_min(1e-30);
  return (kOrdinaryReach * lengths.median() / lengths).clamp_max(1);
}

BranchMoments::BranchMoments(const Sublayer& sublayer)
    : spec_(*sublayer.spec), experts_per_token_(sublayer.router ? sublayer.architecture->experts_per_token : 1) {
  for (const Linear& output : sublayer.outputs)
    moments_.emplace_back(output.weight().size(1), output.weight().options());
}

void BranchMoments::add(const std::vector<Branch>& branches, const Tensor& tempering) {
  for (size_t index = 0; index < branches.size(); ++index) {
    const Branch& branch = branches[index];
    Tensor inputs = branch.weighted();
    if (tempering.defined())
      inputs = inputs * (branch.tokens.defined() ? tempering.index_select(0, branch.tokens) : tempering);
    moments_[index].add(inputs);
    routed_ += inputs.size(0);
  }
}

std::vector<InputStatistics> BranchMoments::finish() && {
  constexpr double kExpertFloor = 0.05;
  std::vector<InputStatistics> statistics;
  double level = 0;
  for (size_t index = 0; index < moments_.size(); ++index) {
    statistics.push_back(std::move(moments_[index]).finish(routed_ / experts_per_token_));
    check_activations(statistics.back().covariance.diagonal(), spec_.outputs[index].weight);
    level += to_number(statistics.back().covariance.diagonal().mean()) / static_cast<double>(moments_.size());
  }
  if (statistics.size() > 1) {  // An expert that this text hardly used will be used by another.
    for (const InputStatistics& expert : statistics) expert.covariance.diagonal().add_(kExpertFloor * level);
  }
  return statistics;
}

}  // namespace chmc
