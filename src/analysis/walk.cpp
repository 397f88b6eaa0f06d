#include "analysis/walk.h"

#include <algorithm>
#include <map>
#include <utility>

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

/// The input layers and then the output layers, of a sublayer or of its description.
template <typename Layers>
auto layers_of(const Layers& sublayer) {
  auto layers = sublayer.inputs;
  layers.insert(layers.end(), sublayer.outputs.begin(), sublayer.outputs.end());
  return layers;
}

/// The stream after the sublayer.
Tensor advanced(const Model& model, const Sublayer& sublayer, const Tensor& stream, const Hooks& hooks = {}) {
  Tensor next = sublayer(stream, hooks);
  if (!next.isfinite().all().item<bool>()) refuse_non_finite(model);
  return next;
}

class Walk {
 public:
  Walk(const Subject& subject, std::vector<Instrument> instruments)
      : subject_(subject), instruments_(std::move(instruments)) {
    if (std::ranges::none_of(instruments_, &Instrument::reads_text)) return;
    pre_ = Embedding(subject.model, subject.device)(subject.tokens);
    if (subject.compressed && std::ranges::any_of(instruments_, &Instrument::of_block)) {
      post_ = Embedding(*subject.compressed, subject.device)(subject.tokens);
    }
    const Tensor shuffled = Random(kSampleSeed).uniform({subject.tokens.numel()}).argsort();
    sample_ = shuffled.slice(0, 0, kSampledTokens).msort().to(subject.device);
  }

  Json run() {
    const size_t count = subject_.model.architecture.sublayers.size();
    Progress progress("measuring blocks", static_cast<int64_t>(count));
    for (size_t index = 0; index < count; ++index) {
      pass_sublayer(index);
      if (index % 2 == 1) show_block(index / 2);
      progress.advance();
    }
    for (const Instrument& instrument : instruments_) {
      if (instrument.summarise != nullptr) results_[instrument.name].update(instrument.summarise(rows_of(instrument)));
    }
    return results_;
  }

 private:
  void pass_sublayer(size_t index) {
    const Sublayer original(subject_.model, index, {.device = subject_.device});
    std::map<std::string, LayerView> views;  // by the name of the matrix
    const auto keep = [&](const TensorSpec& matrix, const Tensor& input, const Tensor& output) {
      views[matrix.name] = {.inputs = input.flatten(0, -2), .outputs = output.flatten(0, -2)};
    };
    if (pre_.defined()) pre_ = advanced(subject_.model, original, pre_, {.on_linear = keep});
    std::vector<Linear> after;
    if (subject_.compressed) {
      const Sublayer compressed(*subject_.compressed, index, {.device = subject_.device});
      if (post_.defined()) post_ = advanced(*subject_.compressed, compressed, post_);
      after = layers_of(unfolded(compressed, original));
    }
    const std::vector<ModuleSpec> specs = layers_of(*original.spec);
    const std::vector<Linear> before = layers_of(original);
    for (size_t layer = 0; layer < specs.size(); ++layer) {
      LayerView& view = views[specs[layer].weight.name];
      view.pre = before[layer].weight();
      if (!after.empty()) view.post = after[layer].weight();
      if (view.outputs.defined() && before[layer].bias.defined()) view.outputs = view.outputs - before[layer].bias;
      show_layer(specs[layer].weight, view);
    }
  }

  void show_layer(const TensorSpec& spec, const LayerView& view) {
    check_for_stop();
    checked_peak(subject_.model, spec, view.pre);
    if (subject_.compressed) checked_peak(*subject_.compressed, spec, view.post);
    for (const Instrument& instrument : instruments_) {
      if (instrument.of_layer == nullptr) continue;
      Json& row = rows_of(instrument).emplace_back(instrument.of_layer(view));
      row.update({{"name", spec.module()}, {"block", spec.block}, {"kind", kind_of(spec.role)}});
    }
  }

  void show_block(size_t block) {
    BlockView view{.pre = pre_, .post = post_, .sample = sample_};
    for (const Instrument& instrument : instruments_) {
      if (instrument.of_block != nullptr) rows_of(instrument).emplace_back(instrument.of_block(view))["block"] = block;
    }
  }

  Json& rows_of(const Instrument& instrument) {
    return results_[instrument.name][instrument.of_layer != nullptr ? "layers" : "blocks"];
  }

  const Subject& subject_;
  std::vector<Instrument> instruments_;
  Tensor pre_;  // the streams of the two models; undefined where no instrument needs them
  Tensor post_;
  Tensor sample_;
  Json results_;
};

}  // namespace

Json walk_blocks(const Subject& subject, std::vector<Instrument> instruments) {
  std::erase_if(instruments, [](const Instrument& instrument) { return instrument.of_subject != nullptr; });
  return instruments.empty() ? Json::object() : Walk(subject, std::move(instruments)).run();
}

}  // namespace chmc
