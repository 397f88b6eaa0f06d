#include "format/gguf_settings.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "base/check.h"
#include "format/gguf_config.h"
#include "format/gguf_names.h"

namespace chmc {
namespace {

bool agree(double a, double b) { return std::abs(a - b) <= 1e-5 * std::abs(b); }

const SublayerSpec& attention(const Architecture& model, int64_t block) { return model.sublayers[2 * block]; }

/// The first block whose attention has a sliding window, or has none. The number of blocks if there is no such one.
int64_t first_block(const Architecture& model, bool sliding) {
  int64_t block = 0;
  while (block < model.blocks() && (attention(model, block).window > 0) != sliding) ++block;
  return block;
}

Json size_keys(const Architecture& model) {
  const auto routed = std::ranges::find(model.sublayers, SublayerKind::kExperts, &SublayerSpec::kind);
  const SublayerSpec& mlp = routed == model.sublayers.end() ? model.sublayers[1] : *routed;
  const int64_t width = mlp.outputs.front().weight.columns();
  Json keys = {{"vocab_size", model.vocabulary},
               {"context_length", model.max_positions},
               {"embedding_length", model.hidden},
               {"block_count", model.blocks()},
               {"feed_forward_length", width},
               {"attention.head_count", model.heads},
               {"attention.head_count_kv", model.key_value_heads},
               {"attention.key_length", model.head_width},
               {"attention.value_length", model.head_width},
               {model.norm == NormKind::kLayer ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
                model.norm_epsilon}};
  if (mlp.kind == SublayerKind::kExperts) {
    if (std::ssize(mlp.outputs) > kMaxGgufCount) refuse("llama.cpp takes at most {} experts", kMaxGgufCount);
    keys.update({{"expert_count", mlp.outputs.size()},
                 {"expert_used_count", model.experts_per_token},
                 {"expert_feed_forward_length", width}});
  }
  if (model.attention_cap > 0) keys["attn_logit_softcapping"] = model.attention_cap;
  if (model.logit_cap > 0) keys["final_logit_softcapping"] = model.logit_cap;
  return keys;
}

/// llama.cpp stops the process unless a model with a window has both sliding blocks and others, and Gemma 2 always
/// has a window there.
Json window_keys(const Architecture& model, const GgufFamily& family) {
  const int64_t sliding = first_block(model, true);
  const int64_t full = first_block(model, false);
  if (sliding == model.blocks() || full == model.blocks()) {
    if (family.name != "gemma2") return Json::object();
    if (model.blocks() == 1) refuse("llama.cpp cannot run a gemma2 model of one block");
    return {{"attention.sliding_window", model.max_positions}};
  }
  Json keys = {{"attention.sliding_window", attention(model, sliding).window},
               {"rope.freq_base_swa", attention(model, sliding).rope.base}};
  const int64_t period = std::max<int64_t>(full + 1, 2);
  if (period != family.window_period) keys["attention.sliding_window_pattern"] = period;
  return keys;
}

std::map<std::string, std::vector<double>> rope_divisors(const Rope& rope, const GgufFamily& family) {
  if (rope.kind == RopeKind::kLongRope && (family.name == "phi3" || rope.short_factors != rope.long_factors)) {
    return {{kShortRopeDivisors, rope.short_factors}, {kLongRopeDivisors, rope.long_factors}};
  }
  if (rope.kind != RopeKind::kLongRope && rope.kind != RopeKind::kLlama3) return {};
  std::vector<double> divisors = Rope{.dimensions = rope.dimensions, .base = rope.base}.frequencies(1);
  std::ranges::transform(divisors, rope.frequencies(1), divisors.begin(), std::divides{});
  return {{kRopeDivisors, divisors}};
}

Json rope_keys(const Architecture& model, const GgufFamily& family, const Rope& rope, bool two_lists) {
  Json keys = {{"rope.dimension_count", rope.dimensions}, {"rope.freq_base", rope.base}};
  const bool yarn = rope.kind == RopeKind::kYarn;
  if (yarn || rope.kind == RopeKind::kLinear) {
    keys.update({{"rope.scaling.type", yarn ? "yarn" : "linear"}, {"rope.scaling.factor", rope.factor}});
  }
  if (two_lists) keys["rope.scaling.type"] = "longrope";
  if (yarn || two_lists) keys["rope.scaling.original_context_length"] = rope.original_positions;
  double amplitude = rope.amplitude / (yarn ? yarn_amplitude(rope.factor) : 1);
  if (family.window_period > 0) {
    // No key holds Gemma's scale of the scores, but rope's amplitude multiplies both q and k.
    const double divisor = family.score_divisor(model.blocks(), model.hidden, model.heads, model.head_width);
    amplitude *= std::sqrt(model.attention_scale * std::sqrt(divisor));
  }
  if (!agree(amplitude, 1)) keys["rope.scaling.attn_factor"] = amplitude;
  return keys;
}

/// The model as llama.cpp will understand it.
Architecture read_back(const Architecture& model, const GgufSettings& settings) {
  std::set<std::string> names;
  for (const TensorSpec& tensor : model.tensors()) names.insert(gguf_tensor_name(tensor));
  const auto has = [&](const std::string& name) { return names.contains(name); };
  const auto divisors = [&](const std::string& name) {
    return settings.rope_divisors.contains(name) ? settings.rope_divisors.at(name) : std::vector<double>();
  };
  return describe(gguf_config(settings.keys, {.vocabulary = model.vocabulary, .has = has, .divisors = divisors}));
}

void require(bool same, const Architecture& model, std::string_view what) {
  if (!same) refuse("llama.cpp cannot run this {} model: it has no way to follow {}", model.family, what);
}

void compare_tensors(const Architecture& model, const Architecture& read) {
  std::map<std::string, std::vector<int64_t>> places;
  for (const TensorSpec& tensor : read.tensors()) places[gguf_tensor_name(tensor)] = tensor.shape;
  for (const TensorSpec& tensor : model.tensors()) {
    const auto place = places.find(gguf_tensor_name(tensor));
    if (place == places.end() || place->second != tensor.shape) {
      refuse("llama.cpp cannot run this {} model: it has no place for {}", model.family, tensor.name);
    }
  }
}

void compare_maths(const Architecture& model, const Architecture& read) {
  // The two forms of GELU differ by less than the rounding of llama.cpp's table for it.
  require((model.activation == Activation::kSilu) == (read.activation == Activation::kSilu), model, "its hidden_act");
  require(agree(model.attention_cap, read.attention_cap), model, "its attn_logit_softcapping");
  require(agree(model.logit_cap, read.logit_cap), model, "its final_logit_softcapping");
  require(model.renormalise_experts == read.renormalise_experts, model, "norm_topk_prob = false");
  for (int64_t block = 0; block < model.blocks(); ++block) {
    const Rope& rope = attention(model, block).rope;
    const Rope& theirs = attention(read, block).rope;
    for (const int64_t length : {int64_t{1}, model.max_positions}) {
      require(std::ranges::equal(rope.frequencies(length), theirs.frequencies(length), agree), model,
              fmt::format("the rope settings of block {}", block));
    }
    const auto scale = [](const Architecture& side, const Rope& turn) {
      return side.attention_scale * (turn.dimensions > 0 ? turn.amplitude * turn.amplitude : 1);
    };
    require(agree(scale(model, rope), scale(read, theirs)), model, "the scale of its attention scores");
  }
}

/// The longest context in which llama.cpp's windows hide the same keys as the model's.
int64_t faithful_context(const Architecture& model, const Architecture& read) {
  int64_t length = model.max_positions;
  for (int64_t block = 0; block < model.blocks(); ++block) {
    const auto windows = std::minmax({attention(model, block).window, attention(read, block).window});
    if (windows.first != windows.second) length = std::min(length, windows.first > 0 ? windows.first : windows.second);
  }
  return length;
}

}  // namespace

GgufSettings gguf_settings(const Architecture& architecture) {
  const GgufFamily& family = gguf_family(architecture);
  require(!family.square_attention || architecture.heads * architecture.head_width == architecture.hidden, architecture,
          "a head_dim other than hidden_size / num_attention_heads");
  GgufSettings settings;
  Json keys = size_keys(architecture);
  // Only Gemma has a second rope, for its sliding blocks.
  const int64_t block = family.window_period > 0 ? first_block(architecture, false) % architecture.blocks() : 0;
  if (const Rope& rope = attention(architecture, block).rope; rope.dimensions > 0) {
    settings.rope_divisors = rope_divisors(rope, family);
    keys.update(rope_keys(architecture, family, rope, settings.rope_divisors.size() == 2));
  }
  if (family.window_period > 0) keys.update(window_keys(architecture, family));
  settings.keys["general.architecture"] = family.name;
  for (const auto& [key, value] : keys.items()) settings.keys[fmt::format("{}.{}", family.name, key)] = value;

  const Architecture read = read_back(architecture, settings);
  compare_tensors(architecture, read);
  compare_maths(architecture, read);
  if (const int64_t length = faithful_context(architecture, read); length < architecture.max_positions) {
    settings.keys[fmt::format("{}.context_length", family.name)] = length;
    settings.warnings.push_back(fmt::format(
        "llama.cpp does not apply this model's sliding window, so the file limits the context to {} tokens", length));
  }
  return settings;
}

}  // namespace chmc
