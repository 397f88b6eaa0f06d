#include "model/families.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/check.h"

namespace chmc {
namespace {

// The defaults here and below are those of transformers' configuration classes.
constexpr const char* kCommonDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
  "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
  "rope_theta": 1e4, "rope_scaling": null, "rope_parameters": null, "partial_rotary_factor": null,
  "original_max_position_embeddings": null})";

std::vector<Family> llama_like_families() {
  return {
      {.name = "llama", .defaults = R"({"attention_bias": false, "mlp_bias": false})"},
      {.name = "mistral",
       .other_name = "ministral",
       .defaults = R"({"intermediate_size": 14336, "num_key_value_heads": 8,
         "max_position_embeddings": 131072, "sliding_window": 4096, "layer_types": null})"},
      {.name = "qwen2",
       .defaults = R"({"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
         "max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096,
         "max_window_layers": 28, "layer_types": null})",
       .sliding = Sliding::kFromMaxWindowLayers,
       .query_key_value_bias = true},
      {.name = "qwen3",
       .defaults = R"({"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
         "max_position_embeddings": 32768, "attention_bias": false, "use_sliding_window": false,
         "sliding_window": 4096, "max_window_layers": 28, "layer_types": null})",
       .sliding = Sliding::kFromMaxWindowLayers,
       .query_key_norm = true},
      {.name = "smollm3",
       .defaults = R"({"vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
         "num_key_value_heads": 4, "max_position_embeddings": 32768, "tie_word_embeddings": true, "rope_theta": 2e6,
         "attention_bias": false, "mlp_bias": false, "use_sliding_window": false, "sliding_window": null,
         "layer_types": null, "no_rope_layers": null, "no_rope_layer_interval": 4})",
       .sliding = Sliding::kWithoutRope},
      {.name = "phi3",
       .defaults = R"({"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5,
         "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "sliding_window": null})",
       .modules = {.attention_inputs = {{Role::kQueryKeyValue, "self_attn.qkv_proj"}},
                   .mlp_inputs = {{Role::kGateUp, "gate_up_proj"}}},
       .partial_rope = true,
       .yarn_means_longrope = true},
  };
}

std::vector<Family> gemma_families() {
  const ModuleNames four_norms{.attention_post_norm = "post_attention_layernorm",
                               .mlp_norm = "pre_feedforward_layernorm",
                               .mlp_post_norm = "post_feedforward_layernorm"};
  return {
      {.name = "gemma",
       .defaults = R"({"vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576, "num_hidden_layers": 28,
         "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 256, "hidden_act": "gelu_pytorch_tanh",
         "max_position_embeddings": 8192, "tie_word_embeddings": true, "attention_bias": false})",
       .norm = NormKind::kRmsPlusOne,
       .scaled_embedding = true,
       .gelu_means_tanh = true},
      {.name = "gemma2",
       .defaults = R"({"vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
         "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "hidden_act": "gelu_pytorch_tanh",
         "max_position_embeddings": 8192, "tie_word_embeddings": true, "attention_bias": false,
         "query_pre_attn_scalar": 256, "sliding_window": 4096, "layer_types": null,
         "attn_logit_softcapping": 50, "final_logit_softcapping": 30})",
       .spellings = {{"hidden_act", {"hidden_activation"}}},
       .modules = four_norms,
       .norm = NormKind::kRmsPlusOne,
       .sliding = Sliding::kEven,
       .scaled_embedding = true},
      {.name = "gemma3_text",
       .defaults = R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
         "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "hidden_act": "gelu_pytorch_tanh",
         "max_position_embeddings": 131072, "tie_word_embeddings": true, "attention_bias": false,
         "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6, "layer_types": null,
         "rope_theta": 1e6, "rope_local_base_freq": 1e4, "final_logit_softcapping": null})",
       .spellings = {{"hidden_act", {"hidden_activation"}}},
       .modules = four_norms,
       .norm = NormKind::kRmsPlusOne,
       .sliding = Sliding::kAllButEveryNth,
       .query_key_norm = true,
       .scaled_embedding = true,
       .local_rope = true},
  };
}

std::vector<Family> expert_families() {
  return {
      {.name = "qwen3_moe",
       .defaults = R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
         "num_key_value_heads": 4, "max_position_embeddings": 32768, "attention_bias": false,
         "use_sliding_window": false, "sliding_window": 4096, "num_local_experts": 128, "num_experts_per_tok": 8,
         "moe_intermediate_size": 768, "norm_topk_prob": false, "decoder_sparse_step": 1, "mlp_only_layers": null})",
       .spellings = {{"num_local_experts", {"num_local_experts", "num_experts"}}},
       .query_key_norm = true},
      {.name = "mixtral",
       .defaults = R"({"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
         "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": null, "num_local_experts": 8,
         "num_experts_per_tok": 2})",
       .spellings = {{"num_local_experts", {"num_experts", "num_local_experts"}}},
       .modules = {.mlp = "block_sparse_moe.",
                   .mlp_inputs = {{Role::kGate, "w1"}, {Role::kUp, "w3"}},
                   .mlp_output = "w2"}},
  };
}

std::vector<Family> gpt2_families() {
  return {{.name = "gpt2",
           .defaults = R"({"vocab_size": 50257, "hidden_size": 768, "intermediate_size": null, "num_hidden_layers": 12,
             "num_attention_heads": 12, "hidden_act": "gelu_new", "max_position_embeddings": 1024,
             "rms_norm_eps": 1e-5, "tie_word_embeddings": true, "scale_attn_weights": true})",
           .spellings = {{"hidden_size", {"hidden_size", "n_embd"}},
                         {"intermediate_size", {"n_inner"}},
                         {"num_hidden_layers", {"num_hidden_layers", "n_layer"}},
                         {"num_attention_heads", {"num_attention_heads", "n_head"}},
                         {"num_key_value_heads", {}},
                         {"head_dim", {}},
                         {"hidden_act", {"activation_function"}},
                         {"max_position_embeddings", {"max_position_embeddings", "n_positions"}},
                         {"rms_norm_eps", {"layer_norm_epsilon"}}},
           .modules = {.body = "transformer.",
                       .embedding = "wte",
                       .positions = "wpe",
                       .blocks = "h",
                       .final_norm = "ln_f",
                       .attention_norm = "ln_1",
                       .attention_inputs = {{Role::kQueryKeyValue, "attn.c_attn"}},
                       .attention_output = "attn.c_proj",
                       .mlp_norm = "ln_2",
                       .mlp_inputs = {{Role::kUp, "c_fc"}},
                       .mlp_output = "c_proj"},
           .norm = NormKind::kLayer,
           .conv1d = true}};
}

std::vector<Family> all_families() {
  std::vector<Family> all;
  for (const auto& group : {llama_like_families(), gemma_families(), expert_families(), gpt2_families()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

}  // namespace

const Family& find_family(const Json& config) {
  static const std::vector<Family> kFamilies = all_families();
  const std::string name = Settings(config).text("model_type");
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    for (const std::string& type : {family.name, family.other_name}) {
      if (type.empty()) continue;
      if (type == name) return family;
      known.push_back(type);
    }
  }
  refuse("the architecture {:?} is not supported; these are: {}", name.substr(0, 80), fmt::join(known, ", "));
}

Settings family_settings(const Family& family, const Json& config) {
  Json values = Json::parse(kCommonDefaults);
  values.update(Json::parse(family.defaults));
  Settings::Aliases used;
  for (auto& [key, value] : values.get_ref<Json::object_t&>()) {
    const std::vector<std::string> names = family.spellings.contains(key) ? family.spellings.at(key) : std::vector{key};
    const auto given = std::ranges::find_if(names, [&](const std::string& name) { return config.contains(name); });
    if (given == names.end()) continue;
    value = config.at(*given);
    used.emplace(key, *given);
  }
  return Settings(std::move(values), "", std::move(used));
}

}  // namespace chmc
