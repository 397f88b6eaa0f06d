#include "pipeline/matrix_rounder.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "base/workers.h"

namespace chmc {

std::vector<int64_t> MatrixRounder::groups_of(const std::vector<TensorSpec>& matrices) const {
  std::vector<int64_t> groups;
  for (const TensorSpec& matrix : matrices) {
    if (const GridPtr& grid = plan_.at(matrix).grid) groups.push_back(grid->tiling().group);
  }
  return groups;
}

Solver MatrixRounder::solver_for(const InputStatistics& input, const std::vector<TensorSpec>& matrices) const {
  const SolverOptions options = recipe_.solver_options(input.tokens, input.mean.size(0), seed_);
  Solver solver(input, groups_of(matrices), options);
  if (solver.damping() > options.regulariser.damping) {
    spdlog::warn(
        "the covariance at {} is singular; {}", matrices[0].module(),
        solver.feeds_errors() ? fmt::format("it is damped by {}", solver.damping()) : "it is rounded to nearest");
  }
  return solver;
}

void MatrixRounder::share_out(const std::vector<TensorSpec>& matrices, const std::function<void(size_t)>& round_one) {
  std::vector<size_t> rounded;
  for (size_t index = 0; index < matrices.size(); ++index) {
    if (plan_.at(matrices[index]).grid) rounded.push_back(index);
  }
  for (size_t first = 0; first < rounded.size();) {
    const int busy =
        std::min(workers().count, static_cast<int>(std::min(rounded.size() - first, rate_control_.most_at_once())));
    if (workers().rank < busy) round_one(rounded[first + workers().rank]);
    for (int from = 0; from < busy; ++from) share(matrices[rounded[first++]], from);
  }
}

void MatrixRounder::share(const TensorSpec& matrix, int from) {
  if (workers().count == 1) return;
  store_.share(matrix, from);
  const Json told = Json::parse(workers().broadcast(account_of(matrix).dump(), from));
  if (workers().rank != from) adopt(matrix, told);
}

void MatrixRounder::round(const MatrixJob& job, const Solver& solver, const InputStatistics& input) {
  const PlannedMatrix& planned = plan_.at(job.spec);
  const Tensor gradients = sensitivities_ != nullptr ? sensitivities_->gradients(job.spec)
                                                     : at::ones({job.spec.rows()}, job.weights.options());
  Metric rows = row_metric(job.one_sided && gradients.dim() == 2 ? gradients.diagonal() : gradients,
                           recipe_.row_shrinkage, !planned.grid->tiling().rows_in_order);
  const double signal =
      to_number(job.weights.square().mv(input.covariance.diagonal()).dot(rows.unordered(rows.pivots))) / 2;
  Tensor weights = job.column_scales.defined() ? job.weights * job.column_scales : job.weights;
  if (job.row_scales.defined()) {
    weights = weights * job.row_scales.unsqueeze(1);
    rows = rows.for_scaled(job.row_scales);
  }
  const Swept swept = rate_control_.spend(
      planned, [&](const Grid& grid, int64_t rank) { return solver.solve(weights, rows, grid, rank); });
  store_.put(job.spec, swept.encoded);
  outcomes_[job.spec.name] = {{"bytes", swept.encoded.bytes()},
                              {"loss", std::isfinite(swept.loss) ? swept.loss : 0},
                              {"error", signal > 0 && std::isfinite(swept.loss) ? std::sqrt(swept.loss / signal) : 0},
                              {"damping", solver.damping()},
                              {"tokens", input.tokens}};
}

Json MatrixRounder::account_of(const TensorSpec& spec) const {
  if (!outcomes_.contains(spec.name)) return {};
  return {{"outcome", outcomes_[spec.name]}, {"rate", rate_control_.history().value(spec.name, Json())}};
}

void MatrixRounder::adopt(const TensorSpec& spec, const Json& account) {
  if (account.is_null()) return;
  outcomes_[spec.name] = account.at("outcome");
  if (plan_.at(spec).flexible) rate_control_.adopt(plan_.at(spec), account.at("rate"));
}

void MatrixRounder::retract(const TensorSpec& spec) {
  store_.forget(spec);
  if (outcomes_.erase(spec.name) > 0 && plan_.at(spec).flexible) rate_control_.retract(plan_.at(spec));
}

double MatrixRounder::expected_error(const TensorSpec& matrix) const {
  return outcomes_.contains(matrix.name) ? outcomes_[matrix.name].at("error").get<double>() : 0;
}

std::vector<Layer> MatrixRounder::layers() const {
  std::vector<Layer> layers;
  for (const PlannedMatrix& matrix : plan_.matrices) {
    Layer& layer = layers.emplace_back(describe_layer(matrix));
    const auto outcome = outcomes_.find(matrix.spec.name);
    if (outcome == outcomes_.end()) continue;
    layer.bytes = outcome->at("bytes");
    if (sensitivities_ != nullptr) layer.predicted_kl = outcome->at("loss").get<double>();
    layer.relative_error = outcome->at("error").get<double>();
    layer.damping = outcome->at("damping").get<double>();
    layer.tokens = outcome->at("tokens").get<int64_t>();
  }
  return layers;
}

}  // namespace chmc
