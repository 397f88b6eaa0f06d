#include "pipeline/matrix_rounder.h"

#include <spdlog/spdlog.h>

#include <cmath>

namespace chmc {

MatrixRounder::MatrixRounder(const Plan& plan, const Recipe& recipe, const Sensitivities* sensitivities,
                             const TensorStore& store, uint64_t seed, const Json& accounts)
    : plan_(plan),
      recipe_(recipe),
      sensitivities_(sensitivities),
      store_(store),
      seed_(seed),
      rate_control_(plan, accounts.is_null() ? Json::object() : accounts.at("rates")),
      outcomes_(accounts.is_null() ? Json::object() : accounts.at("outcomes")) {}

Solver MatrixRounder::solver_for(const InputStatistics& input, const std::vector<TensorSpec>& matrices) const {
  std::vector<int64_t> groups;
  for (const TensorSpec& matrix : matrices) {
    if (const GridPtr& grid = plan_.at(matrix).grid) groups.push_back(grid->tiling().group);
  }
  const SolverOptions options = recipe_.solver_options(input.tokens, input.mean.size(0), seed_);
  Solver solver(input, groups, options);
  if (solver.damping() > options.regulariser.damping) {
    spdlog::warn(
        "the covariance at {} is singular; {}", matrices[0].module(),
        solver.feeds_errors() ? fmt::format("it is damped by {}", solver.damping()) : "it is rounded to nearest");
  }
  return solver;
}

Encoded MatrixRounder::round(const MatrixJob& job, const Solver& solver, const InputStatistics& input) {
  const PlannedMatrix& planned = plan_.at(job.spec);
  const Tensor gradients = sensitivities_ != nullptr ? sensitivities_->gradients(job.spec)
                                                     : at::ones({job.spec.rows()}, job.weights.options());
  Metric rows = row_metric(gradients, recipe_.row_shrinkage, !planned.grid->tiling().rows_in_order);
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
  return swept.encoded;
}

Json MatrixRounder::accounts() const { return {{"rates", rate_control_.history()}, {"outcomes", outcomes_}}; }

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
