#include "plan/sensitivity.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/random.h"
#include "base/workers.h"
#include "calibration/sealed.h"
#include "calibration/stored_statistics.h"

namespace chmc {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EntropyForecast, rank, bytes, first_log_loss)

namespace {

constexpr const char* kSummaryFile = "summary";

/// The JSON text of a folder's summary; empty unless all its files are intact.
std::string kept_summary(const fs::path& folder) {
  const std::optional<SafetensorsReader> file = open_sealed(folder / kSummaryFile);
  if (!file) return {};
  const Tensor bytes = file->read("json");
  std::string text(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes());
  const Json summary = Json::parse(text);
  for (const auto& [name, entry] : summary.items()) {
    const std::optional<SafetensorsReader> kept = open_sealed(folder / name);
    if (!kept || seal_of(*kept) != entry.value("seal", "")) return {};
  }
  return text;
}

/// A text that repeats a few tokens says nothing of some matrices: over one repeated token, queries and keys have no
/// effect, and would get no bits. Random tokens then stand in for it.
Tensor varied(const Tensor& tokens, const Architecture& architecture, uint64_t seed) {
  constexpr size_t kLeastDifferent = 16;
  const auto ids = elements<int64_t>(tokens);
  if (std::set(ids.begin(), ids.end()).size() >= std::min(kLeastDifferent, ids.size())) return tokens;
  const Tensor draws = Random(seed).uniform({4, std::min<int64_t>(128, architecture.max_positions)});
  return (draws * (architecture.vocabulary - 1)).to(at::kLong);
}

Json summarise(const RoundingTask& task, const Recipe& recipe, bool forecasts) {
  if (forecasts) return {{"forecast", forecast_entropy(task, recipe.low_rank)}};
  return {{"exposure", exposures(task)}};
}

void record(const SharedEvidence& evidence, const Recipe& recipe, const SensitivityOptions& options,
            const fs::path& folder, Json& summary) {
  const InputStatistics& input = evidence.input;
  const bool is_table = evidence.matrices[0].block < 0;
  const Tensor pivots =
      Solver(input, {}, recipe.solver_options(input.tokens, input.mean.size(0), options.seed)).pivots();
  const Tensor scales = recipe.fold && !is_table && !options.forecasts
                            ? balancing_scales(pivots, column_spread(evidence.weights))
                            : Tensor();
  for (size_t index = 0; index < evidence.matrices.size(); ++index) {
    const Tensor& weights = evidence.weights[index];
    const Tensor& gradients = evidence.gradients[index];
    const RoundingTask task{.weights = scales.defined() ? weights * scales : weights,
                            .row_weights = row_costs(row_metric(gradients, recipe.row_shrinkage, /*reorder=*/true), {}),
                            .column_weights = scales.defined() ? pivots / scales.square() : pivots};
    summary[evidence.matrices[index].name] = summarise(task, recipe, options.forecasts);
    TensorMap kept{{"gradients", gradients}};
    if (is_table) add_statistics(kept, "", input);
    summary[evidence.matrices[index].name]["seal"] = save_sealed(folder / evidence.matrices[index].name, kept);
  }
}

}  // namespace

std::map<int64_t, double> exposures(const RoundingTask& task) {
  std::map<int64_t, double> exposure;
  Tensor peaks = task.weights.abs().t().contiguous();  // [groups, rows]
  Tensor weights = task.column_weights.to(at::kDouble);
  const auto merge = [&](int64_t count, int64_t group) {
    peaks = peaks.unflatten(0, {-1, count}).amax(1);
    weights = weights.view({-1, count}).sum(1);
    exposure[group] = to_number(peaks.to(at::kDouble).square().mv(task.row_weights.to(at::kDouble)).dot(weights)) / 2;
  };
  for (int64_t group = 16; group <= 128 && task.weights.size(1) % group == 0; group *= 2)
    merge(group == 16 ? 16 : 2, group);
  merge(peaks.size(0), 0);
  return exposure;
}

Sensitivities::Sensitivities(fs::path folder, const Model& model, const Tensor& tokens, const Recipe& recipe,
                             const SensitivityOptions& options)
    : folder_(std::move(folder)), device_(options.device) {
  std::string text = kept_summary(folder_);
  if (workers().all(!text.empty())) {
    spdlog::info("reusing the sensitivities in {}", folder_.string());
  } else {
    fs::remove_all(folder_);
    fs::create_directories(folder_);
    Json summary;
    measure_gradients(model, varied(tokens, model.architecture, options.seed),
                      {.whole = recipe.two_sided,
                       .tables = options.tables,
                       .temper_sinks = recipe.temper_sinks,
                       .seed = options.seed,
                       .device = options.device},
                      folder_,
                      [&](const SharedEvidence& evidence) { record(evidence, recipe, options, folder_, summary); });
    text = summary.dump();
    save_sealed(folder_ / kSummaryFile, {{"json", at::from_blob(text.data(), {std::ssize(text)}, at::kByte)}});
  }
  const Json summary = Json::parse(workers().broadcast(text));
  for (const auto& [name, entry] : summary.items()) {
    Sensitivity& sensitivity = summaries_[name];
    if (entry.contains("forecast")) sensitivity.forecast = entry["forecast"].get<EntropyForecast>();
    if (entry.contains("exposure")) entry["exposure"].get_to(sensitivity.exposure);
  }
}

Tensor Sensitivities::gradients(const TensorSpec& matrix) const {
  return reopen_sealed(folder_ / matrix.name).read("gradients").to(device_);
}

InputStatistics Sensitivities::table_input(const TensorSpec& table) const {
  return read_statistics(reopen_sealed(folder_ / table.name), "", device_);
}

}  // namespace chmc
