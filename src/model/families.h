#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/architecture.h"
#include "model/settings.h"

namespace chmc {

struct NamedRole {
  Role role;
  std::string name;
};

/// What a family calls its modules. An empty name stands for a module that it does not have.
struct ModuleNames {
  std::string body = "model.";  // before every name but the head's
  std::string embedding = "embed_tokens";
  std::string positions;
  std::string blocks = "layers";
  std::string final_norm = "norm";

  std::string attention_norm = "input_layernorm";
  std::vector<NamedRole> attention_inputs = {
      {Role::kQuery, "self_attn.q_proj"}, {Role::kKey, "self_attn.k_proj"}, {Role::kValue, "self_attn.v_proj"}};
  std::string attention_output = "self_attn.o_proj";
  std::string attention_post_norm;

  std::string mlp_norm = "post_attention_layernorm";
  std::string mlp = "mlp.";  // before its layers' names, and before "gate" and "experts.N." where it has experts
  std::vector<NamedRole> mlp_inputs = {{Role::kGate, "gate_proj"}, {Role::kUp, "up_proj"}};
  std::string mlp_output = "down_proj";
  std::string mlp_post_norm;
};

/// The blocks that have a sliding window when the config gives a window but no layer_types.
enum class Sliding : uint8_t {
  kAll,
  kFromMaxWindowLayers,
  kEven,
  kAllButEveryNth,  // of sliding_window_pattern
  kWithoutRope,
};

/// How a family differs from Llama.
struct Family {
  std::string name;        // model_type
  std::string other_name;  // another model_type with the same maths and defaults
  /// JSON: the config keys that this family reads besides the common ones, and the defaults that differ. As in
  /// transformers, a key that is in neither has no effect.
  std::string defaults;
  /// The names under which this family reads a common key, where they differ; the first that a config has holds.
  std::map<std::string, std::vector<std::string>> spellings;
  ModuleNames modules;
  NormKind norm = NormKind::kRms;
  Sliding sliding = Sliding::kAll;
  bool query_key_norm = false;
  bool query_key_value_bias = false;  // whatever the config says
  bool conv1d = false;                // every layer of a block has a bias, and is stored transposed
  bool scaled_embedding = false;      // by sqrt(hidden)
  bool gelu_means_tanh = false;
  bool partial_rope = false;
  bool yarn_means_longrope = false;
  bool local_rope = false;  // sliding blocks have a rope of their own
};

/// Refuses an unknown model_type.
const Family& find_family(const Json& config);

/// The keys of `config` that the family reads, with its defaults filled in.
Settings family_settings(const Family& family, const Json& config);

}  // namespace chmc
