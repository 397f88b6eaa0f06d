#include "solver/solver.h"

#include "grid/rotation.h"
#include "solver/low_rank.h"

namespace chmc {

Solver::Solver(const InputStatistics& input, const std::vector<int64_t>& groups, const SolverOptions& options)
    : options_(options),
      energies_(options.regulariser.diagonal(input.covariance.diagonal())),
      mean_(input.mean),
      damping_(options.regulariser.damping) {
  Tensor covariance = input.covariance;
  if (options.rotate) {
    rotation_ = seeded_rotation(covariance.size(0), options.seed).to(covariance.device());
    covariance = rotation_.t().mm(covariance).mm(rotation_);
  }
  metric_ = Metric::diagonal(options.regulariser.diagonal(covariance.diagonal()));
  if (options.feedback == Feedback::kNone || input.tokens == 0) return;
  const Factored factored = factor(covariance, options.regulariser,
                                   options.reorder ? falling_order(covariance.diagonal(), groups) : metric_.order);
  metric_ = factored.metric;
  damping_ = factored.damping;
}

Tensor Solver::regress(const Tensor& cross_moments) const {
  if (!feeds_errors()) return at::zeros_like(cross_moments);
  return rotation_.defined() ? metric_.divide(cross_moments.mm(rotation_)).mm(rotation_.t())
                             : metric_.divide(cross_moments);
}

void Solver::scale_columns(const Tensor& scales) {
  TORCH_INTERNAL_ASSERT(!rotation_.defined());
  metric_ = metric_.for_scaled(scales);
  energies_ = energies_ / scales.square();
  mean_ = mean_ / scales;
}

Swept Solver::solve(const Tensor& weights, const Metric& rows, const Grid& grid, int64_t rank) const {
  Tensor residual = weights;
  LowRank factors;
  if (rank > 0) {
    factors = weighted_low_rank(weights, energies_,
                                {.rank = rank,
                                 .power_iterations = options_.power_iterations,
                                 .seed = options_.seed,
                                 .cone_axis = options_.cone_split ? mean_ : Tensor()});
    residual = weights - factors.product();
  }
  if (rotation_.defined()) residual = residual.mm(rotation_);
  Swept swept = sweep(residual, metric_, rows, grid, options_.feedback == Feedback::kStrict);
  if (rotation_.defined()) swept.encoded.parts[kRotationPart] = at::tensor({static_cast<int64_t>(options_.seed)});
  if (rank > 0) {
    swept.encoded.parts[kLeftPart] = factors.left.cpu().contiguous();
    swept.encoded.parts[kRightPart] = factors.right.cpu().contiguous();
  }
  return swept;
}

Tensor balancing_scales(const Tensor& pivots, const Tensor& spread) {
  constexpr double kLogOfFurthest = 3;  // keeps folded gains and scales well inside fp16
  const Tensor logs = (pivots.log() - (spread + (1e-3 * spread.mean()) + 1e-30).log()) / 4;
  return (logs - logs.mean()).clamp(-kLogOfFurthest, kLogOfFurthest).exp();
}

Tensor never_amplifying(const Tensor& scales) {
  constexpr double kLeastScale = 0.25;  // a lower one would push all else toward fp16's subnormal numbers
  const Tensor bounded = scales.clamp_min(kLeastScale);
  return bounded / bounded.min();
}

Tensor column_spread(const std::vector<Tensor>& matrices) {
  Tensor total = at::zeros({matrices.front().size(1)}, matrices.front().options());
  for (const Tensor& matrix : matrices) {
    const Tensor squares = matrix.square();
    total.addmv_(squares.t(), squares.sum(1).clamp_min(1e-30).reciprocal());
  }
  return total;
}

}  // namespace chmc
