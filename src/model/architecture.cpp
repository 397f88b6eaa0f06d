#include "model/architecture.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/check.h"
#include "model/families.h"
#include "model/rope_settings.h"
#include "model/settings.h"

namespace chmc {
namespace {

// Far above any published model, and low enough that no count of bits overflows.
constexpr int64_t kMaxVocabulary = int64_t{1} << 22;
constexpr int64_t kMaxWidth = int64_t{1} << 18;
constexpr int64_t kMaxBlocks = 1024;
constexpr int64_t kMaxExpertsInAll = int64_t{1} << 16;
constexpr int64_t kMaxLearnedPositions = int64_t{1} << 22;

/// Refuses the settings that would change the maths in a way that is not implemented.
void check_implemented(const Settings& given, const Settings& read) {
  for (const char* key : {"use_bidirectional_attention", "add_cross_attention", "is_encoder_decoder",
                          "scale_attn_by_inverse_layer_idx"}) {
    if (given.flag(key)) given.unsupported(key);
  }
  if (!given.flag("is_causal", true)) given.unsupported("is_causal");
  for (const char* key : {"per_layer_config", "pruned_heads"}) {
    if (!given.raw(key).empty()) given.unsupported(key);
  }
  // Where a family does not read these, the runtimes disagree about them.
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (given.has(key) && !read.has(key)) given.unsupported(key);
  }
}

Activation read_activation(const Family& family, const Settings& config) {
  static const std::map<std::string, Activation> kActivations{{"silu", Activation::kSilu},
                                                              {"swish", Activation::kSilu},
                                                              {"gelu", Activation::kGelu},
                                                              {"gelu_python", Activation::kGelu},
                                                              {"gelu_new", Activation::kGeluTanh},
                                                              {"gelu_fast", Activation::kGeluTanh},
                                                              {"gelu_accurate", Activation::kGeluTanh},
                                                              {"gelu_python_tanh", Activation::kGeluTanh},
                                                              {"gelu_pytorch_tanh", Activation::kGeluTanh}};
  const std::string name = config.text("hidden_act");
  if (!kActivations.contains(name)) config.unsupported("hidden_act");
  return family.gelu_means_tanh && name == "gelu" ? Activation::kGeluTanh : kActivations.at(name);
}

void read_sizes(const Settings& config, Architecture& model) {
  model.vocabulary = config.integer("vocab_size", 1, kMaxVocabulary);
  model.hidden = config.integer("hidden_size", 1, kMaxWidth);
  model.heads = config.integer("num_attention_heads", 1, kMaxWidth);
  model.key_value_heads = config.count_or("num_key_value_heads", model.heads, kMaxWidth);
  if (model.heads % model.key_value_heads != 0) {
    config.reject("num_key_value_heads", fmt::format("a divisor of the {} attention heads", model.heads));
  }
  if (!config.has("head_dim") && model.hidden % model.heads != 0) {
    config.reject("num_attention_heads", fmt::format("a divisor of the hidden size, {}", model.hidden));
  }
  model.head_width = config.count_or("head_dim", model.hidden / model.heads, kMaxWidth / model.heads);
}

void read_maths(const Family& family, const Settings& config, Architecture& model) {
  model.norm = family.norm;
  model.norm_epsilon = config.positive("rms_norm_eps");
  model.activation = read_activation(family, config);
  model.gated = family.modules.mlp_inputs.front().role != Role::kUp;
  if (family.scaled_embedding) model.embedding_scale = std::sqrt(static_cast<double>(model.hidden));
  if (config.flag("scale_attn_weights", true)) {
    const double divisor = config.positive_or("query_pre_attn_scalar", static_cast<double>(model.head_width));
    model.attention_scale = 1 / std::sqrt(divisor);
  }
  model.attention_cap = config.positive_or("attn_logit_softcapping", 0);
  model.logit_cap = config.positive_or("final_logit_softcapping", 0);
}

/// Names and shapes the modules of one block, or with block -1 those outside the blocks.
class ModuleBuilder {
 public:
  ModuleBuilder(const Family& family, const Architecture& model, int block)
      : family_(family), model_(model), block_(block), prefix_(family.modules.body) {
    if (block >= 0) prefix_ += fmt::format("{}.{}.", family.modules.blocks, block);
  }

  TensorSpec weight(const std::string& name, Role role, std::vector<int64_t> shape) const {
    return {.name = prefix_ + name + ".weight", .shape = std::move(shape), .role = role, .block = block_};
  }

  ModuleSpec norm(const std::string& name, Role role, int64_t width) const {
    return with_bias(weight(name, role, {width}), model_.norm == NormKind::kLayer);
  }

  std::optional<ModuleSpec> post_norm(const std::string& name, Role role) const {
    return name.empty() ? std::nullopt : std::optional(norm(name, role, model_.hidden));
  }

  ModuleSpec linear(const std::string& name, Role role, std::vector<int64_t> shape, bool bias, int expert = -1) const {
    TensorSpec matrix = weight(name, role, std::move(shape));
    matrix.expert = expert;
    matrix.transposed = family_.conv1d;
    return with_bias(matrix, bias || family_.conv1d);
  }

 private:
  static ModuleSpec with_bias(const TensorSpec& weight, bool bias) {
    if (!bias) return {.weight = weight};
    return {.weight = weight,
            .bias = TensorSpec{.name = weight.module() + ".bias",
                               .shape = {weight.rows()},
                               .role = weight.role,
                               .block = weight.block,
                               .expert = weight.expert}};
  }

  const Family& family_;
  const Architecture& model_;
  int block_;
  std::string prefix_;
};

bool has_rope(const Family& family, const Settings& config, int block) {
  if (!family.modules.positions.empty()) return false;
  if (config.has("no_rope_layers")) {
    return config.list("no_rope_layers", block + 1).integer(std::to_string(block), 0, 1) == 1;
  }
  return !config.has("no_rope_layer_interval") ||
         (block + 1) % config.integer("no_rope_layer_interval", 1, kMaxPositions) != 0;
}

bool slides_by_default(const Family& family, const Settings& config, int block) {
  switch (family.sliding) {
    case Sliding::kFromMaxWindowLayers:
      return block >= config.integer("max_window_layers", 0, kMaxPositions);
    case Sliding::kEven:
      return block % 2 == 0;
    case Sliding::kAllButEveryNth:
      return (block + 1) % config.integer("sliding_window_pattern", 1, kMaxPositions) != 0;
    case Sliding::kWithoutRope:
      return !has_rope(family, config, block);
    case Sliding::kAll:
      break;
  }
  return true;
}

int64_t read_window(const Family& family, const Settings& config, int block) {
  const bool switched_on = config.flag("use_sliding_window", true);
  const int64_t window = switched_on ? config.count_or("sliding_window", 0, kMaxPositions) : 0;
  if (!config.has("layer_types")) return window > 0 && slides_by_default(family, config, block) ? window : 0;
  const Settings types = config.list("layer_types", config.integer("num_hidden_layers", 1, kMaxBlocks));
  const std::string key = std::to_string(block);
  if (types.text(key) == "full_attention") return 0;
  if (types.text(key) != "sliding_attention") types.unsupported(key);
  if (window == 0) types.reject(key, "full_attention, since no sliding_window is in use");
  return window;
}

int64_t attention_input_rows(const Architecture& model, Role role) {
  if (role == Role::kQueryKeyValue) return (model.heads + (2 * model.key_value_heads)) * model.head_width;
  return (role == Role::kQuery ? model.heads : model.key_value_heads) * model.head_width;
}

SublayerSpec describe_attention(const Family& family, const Settings& config, const Architecture& model, int block) {
  const ModuleBuilder build(family, model, block);
  const ModuleNames& names = family.modules;
  const bool bias = config.flag("attention_bias");
  SublayerSpec attention{.kind = SublayerKind::kAttention,
                         .norm = build.norm(names.attention_norm, Role::kAttentionNorm, model.hidden),
                         .post_norm = build.post_norm(names.attention_post_norm, Role::kAttentionPostNorm),
                         .window = read_window(family, config, block)};
  for (const auto& [role, name] : names.attention_inputs) {
    attention.inputs.push_back(build.linear(name, role, {attention_input_rows(model, role), model.hidden},
                                            bias || family.query_key_value_bias));
  }
  attention.outputs.push_back(build.linear(names.attention_output, Role::kAttentionOutput,
                                           {model.hidden, model.heads * model.head_width}, bias));
  if (family.query_key_norm) {
    attention.query_norm = build.norm("self_attn.q_norm", Role::kQueryNorm, model.head_width);
    attention.key_norm = build.norm("self_attn.k_norm", Role::kKeyNorm, model.head_width);
  }
  if (has_rope(family, config, block)) {
    attention.rope = read_rope(family, config, model.head_width, attention.window > 0);
  }
  return attention;
}

/// 0 for a block with a plain MLP.
int64_t count_experts(const Settings& config, int block) {
  if (!config.has("num_local_experts")) return 0;
  if (config.has("mlp_only_layers")) {
    const Settings plain = config.list("mlp_only_layers");
    const auto is_this = [&](const std::string& key) { return plain.integer(key, 0, kMaxPositions) == block; };
    if (std::ranges::any_of(plain.keys(), is_this)) return 0;
  }
  if ((block + 1) % config.count_or("decoder_sparse_step", 1, kMaxPositions) != 0) return 0;
  return config.integer("num_local_experts", 0, kMaxExpertsInAll / config.integer("num_hidden_layers", 1, kMaxBlocks));
}

SublayerSpec describe_mlp(const Family& family, const Settings& config, const Architecture& model, int block) {
  const ModuleBuilder build(family, model, block);
  const ModuleNames& names = family.modules;
  const bool bias = config.flag("mlp_bias");
  SublayerSpec mlp{.norm = build.norm(names.mlp_norm, Role::kMlpNorm, model.hidden),
                   .post_norm = build.post_norm(names.mlp_post_norm, Role::kMlpPostNorm)};
  const auto add_layers = [&](const std::string& prefix, int64_t width, int expert) {
    for (const auto& [role, name] : names.mlp_inputs) {
      const int64_t rows = role == Role::kGateUp ? 2 * width : width;
      mlp.inputs.push_back(build.linear(prefix + name, role, {rows, model.hidden}, bias, expert));
    }
    mlp.outputs.push_back(build.linear(prefix + names.mlp_output, Role::kDown, {model.hidden, width}, bias, expert));
  };
  const int64_t width = config.count_or("intermediate_size", 4 * model.hidden, kMaxWidth);
  const int64_t experts = count_experts(config, block);
  if (experts == 0) {
    add_layers(names.mlp, width, -1);
    return mlp;
  }
  mlp.kind = SublayerKind::kExperts;
  mlp.router = build.linear(names.mlp + "gate", Role::kRouter, {experts, model.hidden}, false);
  const int64_t expert_width = config.count_or("moe_intermediate_size", width, kMaxWidth);
  for (int expert = 0; expert < experts; ++expert) {
    add_layers(fmt::format("{}experts.{}.", names.mlp, expert), expert_width, expert);
  }
  return mlp;
}

void describe_ends(const Family& family, const Settings& config, Architecture& model) {
  const ModuleBuilder build(family, model, -1);
  const ModuleNames& names = family.modules;
  const bool learned = !names.positions.empty();
  model.max_positions = config.integer("max_position_embeddings", 2, learned ? kMaxLearnedPositions : kMaxPositions);
  model.embedding = build.weight(names.embedding, Role::kEmbedding, {model.vocabulary, model.hidden});
  if (learned) model.positions = build.weight(names.positions, Role::kPositions, {model.max_positions, model.hidden});
  model.final_norm = build.norm(names.final_norm, Role::kFinalNorm, model.hidden);
  if (!config.flag("tie_word_embeddings")) {
    model.head = TensorSpec{.name = "lm_head.weight", .shape = model.embedding.shape, .role = Role::kHead};
  }
}

}  // namespace

std::vector<TensorSpec> Architecture::tensors() const {
  std::vector<TensorSpec> all{embedding};
  const auto add = [&](const std::optional<ModuleSpec>& module) {
    if (!module) return;
    all.push_back(module->weight);
    if (module->bias) all.push_back(*module->bias);
  };
  if (positions) all.push_back(*positions);
  for (const SublayerSpec& sublayer : sublayers) {
    add(sublayer.norm);
    add(sublayer.router);
    std::ranges::for_each(sublayer.inputs, add);
    add(sublayer.query_norm);
    add(sublayer.key_norm);
    std::ranges::for_each(sublayer.outputs, add);
    add(sublayer.post_norm);
  }
  add(final_norm);
  if (head) all.push_back(*head);
  return all;
}

Json text_config(const Json& config) {
  const Settings outer(config);
  if (outer.raw("model_type") != "gemma3") return config;
  if (!outer.raw("text_config").is_object()) outer.reject("text_config", "an object");
  // transformers applies this cap in the text model alone, so the output would be another model than the input.
  if (const Settings inner = outer.object("text_config"); inner.has("final_logit_softcapping")) {
    inner.unsupported("final_logit_softcapping");
  }
  Json text = outer.raw("text_config");
  for (const char* key : {"dtype", "torch_dtype", "bos_token_id", "eos_token_id", "pad_token_id", "tie_word_embeddings",
                          "quantization_config", "transformers_version"}) {
    if (outer.has(key)) text[key] = outer.raw(key);
  }
  text["model_type"] = "gemma3_text";
  text["architectures"] = Json::array({"Gemma3ForCausalLM"});
  return text;
}

Architecture describe(const Json& config) {
  const Family& family = find_family(config);
  const Settings settings = family_settings(family, config);
  check_implemented(Settings(config), settings);
  Architecture model{.family = family.name};
  read_sizes(settings, model);
  read_maths(family, settings, model);
  describe_ends(family, settings, model);
  const int64_t blocks = settings.integer("num_hidden_layers", 1, kMaxBlocks);
  for (int block = 0; block < blocks; ++block) {
    model.sublayers.push_back(describe_attention(family, settings, model, block));
    model.sublayers.push_back(describe_mlp(family, settings, model, block));
    if (const auto& router = model.sublayers.back().router) {
      model.experts_per_token = settings.integer("num_experts_per_tok", 1, router->weight.rows());
      model.renormalise_experts = settings.flag("norm_topk_prob", true);
    }
  }
  return model;
}

}  // namespace chmc
