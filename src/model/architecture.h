#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/rope.h"

namespace chmc {

/// What a tensor does. A bias has the role of its weight.
enum class Role : uint8_t {
  kEmbedding,
  kPositions,
  kFinalNorm,
  kHead,
  kAttentionNorm,
  kQuery,
  kKey,
  kValue,
  kQueryKeyValue,  // fused, rows in that order
  kQueryNorm,
  kKeyNorm,
  kAttentionOutput,
  kAttentionPostNorm,
  kMlpNorm,
  kRouter,
  kGate,
  kUp,
  kGateUp,  // fused, rows in that order
  kDown,
  kMlpPostNorm,
};

/// One tensor of a model. Within the library a matrix is always [outputs, inputs].
struct TensorSpec {
  std::string name;  // as the text-only model of transformers saves it, such as model.layers.0.mlp.up_proj.weight
  std::vector<int64_t> shape;
  Role role = Role::kEmbedding;
  int block = -1;           // -1 outside the decoder blocks
  int expert = -1;          // -1 outside the routed experts
  bool transposed = false;  // a Hugging Face checkpoint holds it as [inputs, outputs]

  int64_t rows() const { return shape.front(); }
  int64_t columns() const { return shape.back(); }
  int64_t count() const { return shape.size() == 1 ? rows() : rows() * columns(); }
  bool is_bias() const { return name.ends_with(".bias"); }
  /// The name without its last part.
  std::string module() const { return name.substr(0, name.rfind('.')); }
  /// Whether this is the matrix of a decoder block's linear layer (routers aside): what bits per weight count.
  bool is_block_matrix() const { return block >= 0 && shape.size() == 2 && role != Role::kRouter; }
};

/// A linear layer or a norm.
struct ModuleSpec {
  TensorSpec weight;
  std::optional<TensorSpec> bias;
};

enum class SublayerKind : uint8_t { kAttention, kMlp, kExperts };

/// Half a decoder block: stream += post_norm(output(mix(inputs(norm(stream))))).
struct SublayerSpec {
  SublayerKind kind = SublayerKind::kMlp;
  ModuleSpec norm;
  /// The layers that read the norm's output. Their outputs side by side are q|k|v, or gate|up (up alone where the
  /// MLP is not gated). With experts: those of expert 0, then those of expert 1, and so on.
  std::vector<ModuleSpec> inputs;
  std::vector<ModuleSpec> outputs;  // one layer, or one for each expert
  std::optional<ModuleSpec> post_norm;
  std::optional<ModuleSpec> router;
  std::optional<ModuleSpec> query_norm;  // per head, before rope
  std::optional<ModuleSpec> key_norm;
  Rope rope;
  int64_t window = 0;  // query q sees key k when q - window < k <= q; 0 for no limit
};

enum class NormKind : uint8_t {
  kRms,
  kRmsPlusOne,  // the gain is 1 + weight
  kLayer,       // centred, with a bias
};

enum class Activation : uint8_t { kSilu, kGelu, kGeluTanh };

/// Everything that a config says about a decoder's maths and tensors.
struct Architecture {
  std::string family;  // model_type of the text model
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_width = 0;
  int64_t max_positions = 0;
  NormKind norm = NormKind::kRms;
  double norm_epsilon = 1e-6;
  Activation activation = Activation::kSilu;
  bool gated = true;
  double embedding_scale = 1;
  double attention_scale = 1;  // multiplies q.k
  double attention_cap = 0;    // c in c * tanh(x / c); 0 for none
  double logit_cap = 0;
  int64_t experts_per_token = 0;
  bool renormalise_experts = false;  // the chosen experts' weights are scaled to a sum of 1

  TensorSpec embedding;
  std::optional<TensorSpec> positions;
  std::vector<SublayerSpec> sublayers;  // attention and MLP of block 0, then of block 1, ...
  ModuleSpec final_norm;
  std::optional<TensorSpec> head;  // absent when tied to the embedding

  int64_t blocks() const { return static_cast<int64_t>(sublayers.size()) / 2; }
  const TensorSpec& head_matrix() const { return head ? *head : embedding; }
  /// Every tensor, in model order; within a block the matrices go q, k, v, o, gate, up, down.
  std::vector<TensorSpec> tensors() const;
};

/// The config of the text model within `config`, which is `config` itself unless the model is multimodal.
Json text_config(const Json& config);

/// Describes a text model's config. Refuses an unknown family, or a setting that is not implemented, by name.
Architecture describe(const Json& config);

}  // namespace chmc
