#include "solver/low_rank.h"

#include <vector>

#include "base/svd.h"

namespace chmc {

LowRank weighted_low_rank(const Tensor& weights, const Tensor& energies, const LowRankOptions& options) {
  const Tensor roots = (energies / energies.max()).sqrt();
  std::vector<Tensor> lefts;
  std::vector<Tensor> rights;
  Tensor rest = weights;
  if (options.cone_axis.defined()) {
    rights.push_back((options.cone_axis / options.cone_axis.norm().clamp_min(1e-30)).unsqueeze(0));
    lefts.push_back(weights.mm(rights[0].t()));
    rest = weights - lefts[0].mm(rights[0]);
  }
  if (const int64_t rank = options.rank - std::ssize(lefts); rank > 0) {
    const Svd svd = randomized_svd(rest * roots, rank, options.power_iterations, options.seed);
    lefts.push_back(svd.left * svd.values);
    rights.push_back(svd.right / roots);
  }
  // Equal peaks on both sides keep the factors furthest from the ends of fp16's range.
  const Tensor left = at::cat(lefts, 1);
  const Tensor right = at::cat(rights, 0);
  const Tensor balance = (right.abs().amax(1).clamp_min(1e-15) / left.abs().amax(0).clamp_min(1e-15)).sqrt();
  LowRank factors{.left = (left * balance).to(at::kHalf), .right = (right / balance.unsqueeze(1)).to(at::kHalf)};

  const auto error = [&](const Tensor& residual) { return to_number((residual * roots).norm()); };
  const bool helps = error(weights - factors.product()) <= error(weights) * (options.cone_axis.defined() ? 2 : 1);
  if (!helps) factors = {.left = at::zeros_like(factors.left), .right = at::zeros_like(factors.right)};
  return factors;
}

}  // namespace chmc
