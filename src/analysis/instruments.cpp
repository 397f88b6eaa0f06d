#include "analysis/instruments.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <vector>

#include "analysis/losses.h"
#include "analysis/rows.h"
#include "analysis/sections.h"
#include "analysis/topology.h"

namespace chmc {
namespace {

Json range_of(const std::vector<double>& values) {
  const Tensor all = at::tensor(values);
  return {{"least", to_number(all.min())}, {"median", to_number(all.quantile(0.5))}, {"most", to_number(all.max())}};
}

double sum_of(const Json& rows, const std::string& path) {
  const std::vector<double> values = numbers(rows, path);
  return std::accumulate(values.begin(), values.end(), 0.0);
}

template <typename View, typename Measure>
Json of_both_models(const View& view, const Measure& measure) {
  Json row{{"pre", measure(view.pre)}};
  if (view.post.defined()) row["post"] = measure(view.post);
  return row;
}

Tensor sampled(const Tensor& stream, const Tensor& tokens) { return stream.flatten(0, 1).index_select(0, tokens); }

/// The first token of a sequence is an attention sink, whose activations can dwarf all others.
Tensor without_first(const Tensor& stream) { return stream.slice(1, 1).flatten(0, 1); }

Json cone_of(BlockView& block) {
  Json row = of_both_models(block, [](const Tensor& stream) {
    Json cone = measure_cone(stream.flatten(0, 1));
    const Json rest = measure_cone(without_first(stream));
    for (const std::string figure : {"d90", "top3_share"}) cone[figure + "_without_first"] = rest[figure];
    return cone;
  });
  const Tensor later = block.sample.masked_select(block.sample % block.pre.size(1) != 0);
  row["projection"] = project(block.components(), sampled(block.pre, block.sample));
  row["projection_without_first"] = project(Components(without_first(block.pre)), sampled(block.pre, later));
  return row;
}

Json spectrum_of(const LayerView& layer) { return of_both_models(layer, measure_spectrum); }

Json summarise_spectra(const Json& layers) {
  Json summary;
  for (const std::string side : {"pre", "post"}) {
    if (!layers[0].contains(side)) continue;
    for (const char* figure : {"d90", "effective_rank"}) {
      summary[side][figure] = range_of(numbers(layers, side + "/" + figure));
    }
  }
  return summary;
}

Json block_drift_of(BlockView& block) { return measure_block_drift(block.components(), block.post.flatten(0, 1)); }

Json summarise_block_drift(const Json& blocks) {
  std::map<std::string, int> counts{{"pass", 0}, {"marginal", 0}, {"stop", 0}, {"no drift", 0}};
  for (const Json& block : blocks) ++counts[block["verdict"].get<std::string>()];
  Json summary{{"counts", counts}, {"verdict", "no drift"}};
  for (const char* worse : {"pass", "marginal", "stop"}) {
    if (counts[worse] > 0) summary["verdict"] = worse;
  }
  return summary;
}

Json layer_drift_of(const LayerView& layer) {
  Json row = measure_layer_drift(layer.inputs, layer.outputs, layer.pre - layer.post);
  row["tokens"] = layer.inputs.size(0);
  return row;
}

Json summarise_layer_drift(const Json& layers) {
  // No d90 exceeds the tokens, so an expert that few of them reach would pass whatever its error.
  const double enough = std::min<double>(2 * kFewAxes, std::ranges::max(numbers(layers, "tokens")));
  std::vector<double> dimensions;
  for (const Json& layer : layers) {
    if (number(layer, "tokens") >= enough) dimensions.push_back(number(layer, "d90"));
  }
  const size_t unjudged = layers.size() - dimensions.size();
  std::erase(dimensions, 0.0);
  const auto passing = std::ranges::count_if(dimensions, [](double d90) { return d90 <= kFewAxes; });
  Json summary{{"drifting", dimensions.size()}, {"passing", passing}, {"unjudged", unjudged}, {"verdict", "no drift"}};
  if (dimensions.empty()) return summary;
  summary["d90"] = range_of(dimensions);
  summary["verdict"] = 2 * passing >= std::ssize(dimensions) ? "go on" : "stop";
  return summary;
}

Json topology_of(BlockView& block) {
  Json row =
      of_both_models(block, [&](const Tensor& stream) { return measure_topology(sampled(stream, block.sample)); });
  if (!block.post.defined()) return row;
  for (const std::string group : {"h0", "h1"}) {
    row["w1_" + group] = wasserstein(row["pre"][group].get<Diagram>(), row["post"][group].get<Diagram>());
  }
  row["cosine"] = mean_cosine(block.pre.flatten(0, 1), block.post.flatten(0, 1));
  return row;
}

Json summarise_topology(const Json& blocks) {
  Json summary;
  for (const std::string side : {"pre", "post"}) {
    if (blocks[0].contains(side)) summary[side]["b1_sum"] = static_cast<int64_t>(sum_of(blocks, side + "/b1"));
  }
  if (blocks[0].contains("cosine")) summary["cosine"] = sum_of(blocks, "cosine") / static_cast<double>(blocks.size());
  return summary;
}

constexpr auto kInstruments = std::to_array<Instrument>({
    {.name = "cone", .of_block = cone_of, .show = show_cone},
    {.name = "weight_spectrum",
     .reads_text = false,
     .of_layer = spectrum_of,
     .summarise = summarise_spectra,
     .show = show_weight_spectrum},
    {.name = "block_drift",
     .needs_compressed = true,
     .of_block = block_drift_of,
     .summarise = summarise_block_drift,
     .show = show_block_drift},
    {.name = "layer_drift",
     .needs_compressed = true,
     .of_layer = layer_drift_of,
     .summarise = summarise_layer_drift,
     .show = show_layer_drift},
    {.name = "accumulation", .needs_compressed = true, .of_subject = measure_accumulation, .show = show_accumulation},
    {.name = "topology", .of_block = topology_of, .summarise = summarise_topology, .show = show_topology},
    {.name = "kv_cache", .of_subject = measure_kv_cache, .show = show_kv_cache},
});

}  // namespace

std::span<const Instrument> all_instruments() { return kInstruments; }

}  // namespace chmc
