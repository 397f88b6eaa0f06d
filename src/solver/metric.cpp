#include "solver/metric.h"

#include <ATen/ops/full_like.h>
#include <ATen/ops/linalg_cholesky_ex.h>
#include <ATen/ops/linalg_solve_triangular.h>

#include <algorithm>
#include <numeric>

#include "base/progress.h"

namespace chmc {
namespace {

constexpr double kFirstRetryDamping = 1e-4;
constexpr double kMostDamping = 10;

Tensor natural_order(const Tensor& like) { return at::arange(like.size(0), like.options().dtype(at::kLong)); }

constexpr int64_t kStrip = 512;

/// With its rows and columns in that order, and column-major as LAPACK likes it.
Tensor reordered(const Tensor& covariance, const Tensor& order) {
  const Tensor result = at::empty(covariance.sizes(), covariance.options());
  for (int64_t first = 0; first < order.size(0); first += kStrip) {
    const Tensor rows = covariance.index_select(0, order.slice(0, first, first + kStrip));
    result.slice(0, first, first + kStrip).copy_(rows.gather(1, order.expand_as(rows)));
  }
  return result.t();
}

/// Turns `matrix` into the upper triangular R with matrix = R R^T, a block at a time from the end. LibTorch's own
/// Cholesky would copy it twice, slowly. False if it is not positive definite.
bool factor_in_place(const Tensor& matrix) {
  constexpr int64_t kBlock = 2048;
  for (int64_t last = matrix.size(0); last > 0; last -= kBlock) {
    check_for_stop();
    const int64_t first = std::max<int64_t>(0, last - kBlock);
    const Tensor square = matrix.slice(0, first, last).slice(1, first, last);
    // The lower factor of the reversed block is, reversed again, the upper one.
    const auto [lower, failed_at] = at::linalg_cholesky_ex(square.flip({0, 1}));
    if (failed_at.item<int>() != 0) return false;
    square.copy_(lower.flip({0, 1}));
    matrix.slice(0, first, last).slice(1, 0, first).zero_();
    const Tensor above = matrix.slice(0, 0, first).slice(1, first, last);
    above.copy_(at::linalg_solve_triangular(square.t(), above, /*upper=*/false, /*left=*/false));
    for (int64_t left = 0; left < first; left += kStrip) {
      const int64_t right = std::min(left + kStrip, first);
      matrix.slice(0, 0, right)
          .slice(1, left, right)
          .addmm_(above.slice(0, 0, right), above.slice(0, left, right).t(), 1, -1);
    }
  }
  return true;
}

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
  const Tensor energies = covariance.diagonal().index_select(0, order);
  for (Regulariser tried = regulariser; tried.damping <= kMostDamping;
       tried.damping = std::max(10 * tried.damping, kFirstRetryDamping)) {
    const Tensor diagonal = tried.diagonal(energies);
    const Tensor upper = reordered(covariance, order);
    upper.diagonal().copy_(diagonal);
    if (!factor_in_place(upper)) continue;
    const Tensor roots = upper.diagonal().clone();
    // A pivot near the rounding error of fp32 is noise, and would feed errors on without bound.
    if (!(roots.square() > diagonal * 1e-5).all().item<bool>()) continue;
    return {.metric = {.order = order, .feedback = upper.div_(roots), .pivots = roots.square()},
            .damping = tried.damping};
  }
  return {.metric = {.order = order, .pivots = regulariser.diagonal(energies)}, .damping = kMostDamping};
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
