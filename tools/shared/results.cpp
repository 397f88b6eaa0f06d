#include "shared/results.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace chmc::tools {
namespace {

Json layers_json(const std::vector<Layer>& layers) {
  Json list = Json::array();
  for (const Layer& layer : layers) {
    Json& entry = list.emplace_back(Json{
        {"name", layer.name}, {"grid", layer.grid}, {"rank", layer.rank}, {"bpw", layer.bpw}, {"bytes", layer.bytes}});
    if (layer.predicted_kl) entry["predicted_kl"] = *layer.predicted_kl;
    if (layer.relative_error) entry["relative_error"] = *layer.relative_error;
    if (layer.damping) entry["damping"] = *layer.damping;
    if (layer.tokens) entry["tokens"] = *layer.tokens;
  }
  return list;
}

void add_estimate(Outcome& outcome, const std::string& key, std::string_view label, const Estimate& estimate,
                  int decimals) {
  outcome.json[key] = estimate.value;
  outcome.json[key + "_error"] = estimate.error;
  outcome.text += fact(label, fmt::format("{:.{}f} ± {:.{}f}", estimate.value, decimals, estimate.error, decimals));
}

}  // namespace

std::string fact(std::string_view label, std::string_view value) { return fmt::format("{:<22}{}\n", label, value); }

std::vector<Layer> all_layers(const Sizes& sizes) {
  std::vector<Layer> layers = sizes.tables;
  layers.insert(layers.end(), sizes.layers.begin(), sizes.layers.end());
  return layers;
}

void add_sizes(Outcome& outcome, const Sizes& sizes) {
  outcome.json["bpw"] = sizes.bpw;
  outcome.json["layers"] = layers_json(sizes.layers);
  outcome.json["tables"] = layers_json(sizes.tables);
  if (sizes.file_bytes) {
    outcome.json["file_bytes"] = *sizes.file_bytes;
    outcome.text += fact("size", fmt::format("{} ({} bytes)", size_text(*sizes.file_bytes), *sizes.file_bytes));
  }
  outcome.text += fact("bits per weight", fmt::format("{:.4f}", sizes.bpw));
  std::map<std::string, int> counts;
  for (const Layer& layer : sizes.layers) ++counts[layer.grid];
  std::vector<std::string> grids;
  grids.reserve(counts.size());
  for (const auto& [grid, count] : counts) grids.push_back(fmt::format("{} × {}", count, grid));
  for (const Layer& table : sizes.tables) grids.push_back(fmt::format("{} as {}", table.name, table.grid));
  outcome.text += fact("layers", fmt::format("{}", fmt::join(grids, ", ")));
}

void add_evaluation(Outcome& outcome, const Evaluation& evaluation) {
  outcome.json["tokens"] = evaluation.tokens;
  outcome.text += fact("tokens scored", std::to_string(evaluation.tokens));
  add_estimate(outcome, "perplexity", "perplexity", evaluation.perplexity, 4);
  if (!evaluation.comparison) return;
  add_estimate(outcome, "reference_perplexity", "reference perplexity", evaluation.comparison->reference_perplexity, 4);
  add_estimate(outcome, "perplexity_ratio", "perplexity ratio", evaluation.comparison->perplexity_ratio, 4);
  add_estimate(outcome, "kl", "KL, nats per token", evaluation.comparison->kl, 6);
  add_estimate(outcome, "same_top", "same top token", evaluation.comparison->same_top, 4);
}

void hold_to_limit(Outcome& outcome, std::string_view what, double value, std::optional<double> limit) {
  if (!limit || value <= *limit) return;
  if (!outcome.missed.empty()) outcome.missed += ", and ";
  outcome.missed += std::isnan(value) ? fmt::format("the {} is not a number", what)
                                      : fmt::format("the {} of {:.6g} is above the limit of {}", what, value, *limit);
}

std::string layer_table(const std::vector<Layer>& layers) {
  size_t width = 0;
  for (const Layer& layer : layers) width = std::max(width, layer.name.size());
  const bool has_kl = std::ranges::any_of(layers, [](const Layer& layer) { return layer.predicted_kl.has_value(); });
  const bool has_error =
      std::ranges::any_of(layers, [](const Layer& layer) { return layer.relative_error.has_value(); });
  std::string table = fmt::format("{:<{}}  {:<13}{:>5}{:>9}{}{}\n", "layer", width, "grid", "rank", "bits",
                                  has_kl ? "  predicted KL" : "", has_error ? "  relative error" : "");
  for (const Layer& layer : layers) {
    table += fmt::format("{:<{}}  {:<13}{:>5}{:>9.4f}", layer.name, width, layer.grid, layer.rank, layer.bpw);
    if (has_kl) table += layer.predicted_kl ? fmt::format("{:>14.6f}", *layer.predicted_kl) : std::string(14, ' ');
    if (layer.relative_error) table += fmt::format("{:>16.4f}", *layer.relative_error);
    table += '\n';
  }
  return table;
}

}  // namespace chmc::tools
