#include "solver/metric.h"

#include <ATen/ops/full_like.h>
#include <ATen/ops/linalg_cholesky_ex.h>
#include <ATen/ops/linalg_solve_triangular.h>

#include <algorithm>
#include <numeric>

namespace chmc {
namespace {

constexpr double kFirstRetryDamping = 1e-4;
constexpr double kMostDamping = 10;

Tensor natural_order(const Tensor& like) { return at::arange(like.size(0), like.options().dtype(at::kLong)); }

}  // namespace

Metric Metric::diagonal(const Tensor& weights) { return {.order = natural_order(weights), .pivots = weights}; }

Tensor Metric::unordered(const Tensor& values) const { return at::empty_like(values).index_copy_(0, order, values); }

Metric Metric::for_scaled(const Tensor& scales) const {
  const Tensor ordered = scales.index_select(0, order);
  return {.order = order,
          .feedback = feedback.defined() ? (feedback * ordered).div_(ordered.unsqueeze(1)) : Tensor(),
          .pivots = pivots / ordered.square()};
}

Tensor Metric::divide(const Tensor& rows) const {
  Tensor columns = rows.t().contiguous().index_select(0, order);
  const auto solve = [&](const Tensor& triangle, bool upper) {
    columns = at::linalg_solve_triangular(triangle, columns, upper, /*left=*/true, /*unitriangular=*/true);
  };
  if (feedback.defined()) solve(feedback, /*upper=*/true);
  columns.div_(pivots.unsqueeze(1));
  if (feedback.defined()) solve(feedback.t(), /*upper=*/false);
  return columns.contiguous().index_select(0, order.argsort()).t();
}

Tensor Regulariser::diagonal(const Tensor& energies) const {
  const double mean = to_number(energies.to(at::kDouble).mean());
  if (mean < 1e-30) return at::full_like(energies, 1e-30);
  return ((energies * (1 + shrinkage)) + (damping * mean)).clamp_min(1e-9 * mean);
}

Factored factor(const Tensor& covariance, const Regulariser& regulariser, const Tensor& order) {
  // The lower Cholesky factor of the reversed matrix is, reversed again, the upper factor that is wanted.
  const Tensor backwards = order.flip(0);
  const Tensor reversed = covariance.index_select(0, backwards).gather(1, backwards.expand_as(covariance));
  const Tensor energies = reversed.diagonal().clone();
  for (Regulariser tried = regulariser; tried.damping <= kMostDamping;
       tried.damping = std::max(10 * tried.damping, kFirstRetryDamping)) {
    const Tensor diagonal = tried.diagonal(energies);
    reversed.diagonal().copy_(diagonal);
    const auto [lower, failed_at] = at::linalg_cholesky_ex(reversed.t());
    const Tensor roots = lower.diagonal();
    // A pivot near the rounding error of fp32 is noise, and would feed errors on without bound.
    if (failed_at.item<int>() != 0 || !(roots.square() > diagonal * 1e-5).all().item<bool>()) continue;
    const Tensor pivots = roots.square().flip(0);
    return {.metric = {.order = order, .feedback = lower.flip({0, 1}).div_(roots.flip(0)), .pivots = pivots},
            .damping = tried.damping};
  }
  return {.metric = {.order = order, .pivots = regulariser.diagonal(energies).flip(0)}, .damping = kMostDamping};
}

Metric row_metric(const Tensor& gradients, double shrinkage, bool reorder) {
  constexpr double kDamping = 0.05;  // a few thousand tokens underrate some rows
  if (gradients.dim() == 1) return Metric::diagonal(Regulariser{.damping = kDamping}.diagonal(gradients));
  Metric metric = factor(gradients, {.shrinkage = shrinkage, .damping = kDamping * (1 + shrinkage)},
                         reorder ? falling_order(gradients.diagonal(), {}) : natural_order(gradients))
                      .metric;
  metric.pivots /= 1 + shrinkage;
  return metric;
}

Tensor falling_order(const Tensor& energies, std::vector<int64_t> groups) {
  std::erase(groups, 0);
  groups.push_back(1);
  std::ranges::sort(groups);
  const auto not_nested = [](int64_t narrow, int64_t wide) { return wide % narrow != 0; };
  if (std::ranges::adjacent_find(groups, not_nested) != groups.end()) return natural_order(energies);

  const Tensor on_cpu = energies.cpu().contiguous();
  const auto energy = elements<float>(on_cpu);
  std::vector<int64_t> order(energy.size());
  std::iota(order.begin(), order.end(), 0);
  for (const int64_t group : groups) {  // Narrowest first, as a stable sort keeps the order within each wider run.
    std::vector<double> totals(ceil_divide(std::ssize(energy), group));
    for (size_t j = 0; j < energy.size(); ++j) totals[j / group] += energy[j];
    std::ranges::stable_sort(order, {}, [&](int64_t j) { return std::pair(-totals[j / group], j / group); });
  }
  return at::tensor(order).to(energies.device());
}

}  // namespace chmc
