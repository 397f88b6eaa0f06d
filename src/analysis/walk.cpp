#include "analysis/walk.h"

#include <algorithm>
#include <map>
#include <vector>

#include "analysis/geometry.h"
#include "analysis/topology.h"
#include "analysis/unfolding.h"
#include "base/progress.h"
#include "base/random.h"
#include "model/finite.h"

namespace chmc {
namespace {

constexpr int64_t kSampledTokens = 512;
constexpr uint64_t kSampleSeed = 42;

std::string kind_of(Role role) {
  static const std::map<Role, std::string> kKinds{
      {Role::kQuery, "q"},           {Role::kKey, "k"},     {Role::kValue, "v"}, {Role::kQueryKeyValue, "qkv"},
      {Role::kAttentionOutput, "o"}, {Role::kGate, "gate"}, {Role::kUp, "up"},   {Role::kGateUp, "gate_up"},
      {Role::kDown, "down"}};
  return kKinds.at(role);
}

template <typename T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<double> values_at(const Json& rows, const std::string& pointer) {
  std::vector<double> values;
  for (const Json& row : rows) values.push_back(row.at(Json::json_pointer(pointer)));
  return values;
}

Json range_of(const std::vector<double>& values) {
  const Tensor all = at::tensor(values);
  return {{"least", to_number(all.min())}, {"median", to_number(all.quantile(0.5))}, {"most", to_number(all.max())}};
}

void summarise_weights(Json& result) {
  for (const std::string side : {"pre", "post"}) {
    if (!result["layers"][0].contains(side)) continue;
    for (const char* figure : {"d90", "effective_rank"}) {
      result[side][figure] = range_of(values_at(result["layers"], "/" + side + "/" + figure));
    }
  }
}

void summarise_block_drift(Json& result) {
  std::map<std::string, int> counts{{"pass", 0}, {"marginal", 0}, {"stop", 0}, {"no drift", 0}};
  for (const Json& block : result["blocks"]) ++counts[block["verdict"].get<std::string>()];
  result["counts"] = counts;
  result["verdict"] = "no drift";
  for (const char* worse : {"pass", "marginal", "stop"}) {
    if (counts[worse] > 0) result["verdict"] = worse;
  }
}

void summarise_layer_drift(Json& result) {
  std::vector<double> dimensions = values_at(result["layers"], "/d90");
  std::erase(dimensions, 0.0);
  const auto passing = std::ranges::count_if(dimensions, [](double d90) { return d90 <= kFewAxes; });
  result.update({{"drifting", dimensions.size()}, {"passing", passing}, {"verdict", "no drift"}});
  if (dimensions.empty()) return;
  result["d90"] = range_of(dimensions);
  result["verdict"] = 2 * passing >= std::ssize(dimensions) ? "go on" : "stop";
}

void summarise_topology(Json& result) {
  const Json blocks = result["blocks"];
  const auto sum = [&](const std::string& pointer) { return at::tensor(values_at(blocks, pointer)).sum(); };
  result["pre"]["b1_sum"] = sum("/pre/b1").item<int64_t>();
  if (!blocks[0].contains("post")) return;
  result["post"]["b1_sum"] = sum("/post/b1").item<int64_t>();
  result["cosine"] = to_number(sum("/cosine")) / static_cast<double>(blocks.size());
}

/// Of a stream [sequences, length, hidden] and its components.
Json cone_of(const Tensor& stream, const Components& components) {
  Json cone = measure_cone(components);
  cone["d90_without_first"] = measure_spectrum(centred(stream.slice(1, 1).flatten(0, 1)))["d90"];
  return cone;
}

/// The stream after the sublayer.
Tensor advanced(const Model& model, const Sublayer& sublayer, const Tensor& stream, const Hooks& hooks = {}) {
  Tensor next = sublayer(stream, hooks);
  if (!next.isfinite().all().item<bool>()) refuse_non_finite(model);
  return next;
}

class Walk {
 public:
  explicit Walk(const Subject& subject) : subject_(subject) {
    const bool reads_blocks = subject.wants("cone") || subject.wants("block_drift") || subject.wants("topology");
    if (!reads_blocks && !subject.wants("layer_drift")) return;
    pre_ = Embedding(subject.model, subject.device)(subject.tokens);
    if (reads_blocks && subject.compressed) post_ = Embedding(*subject.compressed, subject.device)(subject.tokens);
    const Tensor shuffled = Random(kSampleSeed).uniform({subject.tokens.numel()}).argsort();
    sample_ = shuffled.slice(0, 0, kSampledTokens).msort().to(subject.device);
  }

  Json run() {
    if (!pre_.defined() && !subject_.wants("weight_spectrum")) return result_;
    const size_t count = subject_.model.architecture.sublayers.size();
    Progress progress("measuring blocks", static_cast<int64_t>(count));
    for (size_t index = 0; index < count; ++index) {
      pass_sublayer(index);
      if (index % 2 == 1 && pre_.defined()) measure_block(index / 2);
      progress.advance();
    }
    if (subject_.wants("weight_spectrum")) summarise_weights(result_["weight_spectrum"]);
    if (subject_.wants("block_drift")) summarise_block_drift(result_["block_drift"]);
    if (subject_.wants("layer_drift")) summarise_layer_drift(result_["layer_drift"]);
    if (subject_.wants("topology")) summarise_topology(result_["topology"]);
    return result_;
  }

 private:
  using LayerInputs = std::map<std::string, Tensor>;  // [tokens, inputs], by the name of the matrix

  void pass_sublayer(size_t index) {
    const Sublayer original(subject_.model, index, {.device = subject_.device});
    LayerInputs inputs;
    const auto keep_input = [&](const TensorSpec& matrix, const Tensor& input, const Tensor& /*output*/) {
      inputs[matrix.name] = input.flatten(0, -2);
    };
    if (pre_.defined()) pre_ = advanced(subject_.model, original, pre_, {.on_linear = keep_input});
    if (!subject_.compressed) {
      measure_layers(original, original, inputs);
      return;
    }
    const Sublayer compressed(*subject_.compressed, index, {.device = subject_.device});
    if (post_.defined()) post_ = advanced(*subject_.compressed, compressed, post_);
    measure_layers(original, unfolded(compressed, original), inputs);
  }

  void measure_layers(const Sublayer& original, const Sublayer& compressed, const LayerInputs& inputs) {
    const std::vector<ModuleSpec> specs = joined(original.spec->inputs, original.spec->outputs);
    const std::vector<Linear> before = joined(original.inputs, original.outputs);
    const std::vector<Linear> after = joined(compressed.inputs, compressed.outputs);
    for (size_t index = 0; index < specs.size(); ++index) {
      check_for_stop();
      const TensorSpec& spec = specs[index].weight;
      checked_peak(subject_.model, spec, before[index].weight());
      if (subject_.compressed) checked_peak(*subject_.compressed, spec, after[index].weight());
      const Json layer{{"name", spec.module()}, {"block", spec.block}, {"kind", kind_of(spec.role)}};
      if (subject_.wants("weight_spectrum")) {
        Json& row = result_["weight_spectrum"]["layers"].emplace_back(layer);
        row["pre"] = measure_spectrum(before[index].weight());
        if (subject_.compressed) row["post"] = measure_spectrum(after[index].weight());
      }
      if (subject_.wants("layer_drift")) {
        const Tensor& input = inputs.at(spec.name);
        Json& row = result_["layer_drift"]["layers"].emplace_back(layer);
        row.update(measure_layer_drift(input, before[index].weight(), after[index].weight()));
        row["tokens"] = input.size(0);
      }
    }
  }

  void measure_block(size_t block) {
    const auto new_row = [&](const char* instrument) -> Json& {
      return result_[instrument]["blocks"].emplace_back(Json{{"block", block}});
    };
    if (subject_.wants("topology")) new_row("topology").update(block_topology());
    if (!subject_.wants("cone") && !subject_.wants("block_drift")) return;
    const Components pre(pre_.flatten(0, 1));
    if (subject_.wants("block_drift")) new_row("block_drift").update(measure_block_drift(pre, post_.flatten(0, 1)));
    if (!subject_.wants("cone")) return;
    Json& row = new_row("cone");
    row["pre"] = cone_of(pre_, pre);
    row["projection"] = project(pre, sample_);
    if (post_.defined()) row["post"] = cone_of(post_, Components(post_.flatten(0, 1)));
  }

  Json block_topology() const {
    const Tensor pre = pre_.flatten(0, 1);
    Json row{{"pre", measure_topology(pre.index_select(0, sample_))}};
    if (!post_.defined()) return row;
    const Tensor post = post_.flatten(0, 1);
    row["post"] = measure_topology(post.index_select(0, sample_));
    for (const std::string group : {"h0", "h1"}) {
      row["w1_" + group] = wasserstein(row["pre"][group].get<Diagram>(), row["post"][group].get<Diagram>());
    }
    row["cosine"] = mean_cosine(pre, post);
    return row;
  }

  const Subject& subject_;
  Tensor pre_;  // the streams of the two models; undefined where no instrument needs them
  Tensor post_;
  Tensor sample_;  // rising indices of the tokens that are projected, and whose topology is taken
  Json result_ = Json::object();
};

}  // namespace

Json walk_blocks(const Subject& subject) { return Walk(subject).run(); }

}  // namespace chmc
