#include "format/gguf_names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/check.h"

namespace chmc {
namespace {

// Of the families that share a name, a file is read as the first.
constexpr std::array<GgufFamily, 12> kFamilies = {{
    {.model_type = "llama", .class_name = "LlamaForCausalLM", .name = "llama", .paired_rope = true},
    {.model_type = "mistral", .class_name = "MistralForCausalLM", .name = "llama", .paired_rope = true},
    {.model_type = "mixtral", .class_name = "MixtralForCausalLM", .name = "llama", .paired_rope = true},
    {.model_type = "smollm3", .class_name = "SmolLM3ForCausalLM", .name = "smollm3", .paired_rope = true},
    {.model_type = "qwen2", .class_name = "Qwen2ForCausalLM", .name = "qwen2", .square_attention = true},
    {.model_type = "qwen3", .class_name = "Qwen3ForCausalLM", .name = "qwen3"},
    {.model_type = "qwen3_moe", .class_name = "Qwen3MoeForCausalLM", .name = "qwen3moe"},
    {.model_type = "gemma", .class_name = "GemmaForCausalLM", .name = "gemma", .always_tied = true},
    {.model_type = "gemma2",
     .class_name = "Gemma2ForCausalLM",
     .name = "gemma2",
     .always_tied = true,
     .window_period = 2,
     .wide_scale_blocks = 46},
    {.model_type = "gemma3_text",
     .class_name = "Gemma3ForCausalLM",
     .name = "gemma3",
     .window_period = 6,
     .wide_scale_blocks = 62},
    {.model_type = "phi3", .class_name = "Phi3ForCausalLM", .name = "phi3", .square_attention = true},
    {.model_type = "gpt2", .class_name = "GPT2LMHeadModel", .name = "gpt2", .square_attention = true},
}};

std::string_view role_name(Role role) {
  using enum Role;
  static const std::map<Role, std::string_view> names = {
      {kEmbedding, "token_embd"},
      {kPositions, "position_embd"},
      {kFinalNorm, "output_norm"},
      {kHead, "output"},
      {kAttentionNorm, "attn_norm"},
      {kQuery, "attn_q"},
      {kKey, "attn_k"},
      {kValue, "attn_v"},
      {kQueryKeyValue, "attn_qkv"},
      {kQueryNorm, "attn_q_norm"},
      {kKeyNorm, "attn_k_norm"},
      {kAttentionOutput, "attn_output"},
      {kAttentionPostNorm, "post_attention_norm"},
      {kMlpNorm, "ffn_norm"},
      {kRouter, "ffn_gate_inp"},
      {kGate, "ffn_gate"},
      {kUp, "ffn_up"},
      {kGateUp, "ffn_up"},
      {kDown, "ffn_down"},
      {kMlpPostNorm, "post_ffw_norm"},
  };
  return names.at(role);
}

}  // namespace

const GgufFamily& gguf_family(const Architecture& architecture) {
  const auto* found = std::ranges::find(kFamilies, architecture.family, &GgufFamily::model_type);
  if (found == kFamilies.end()) refuse("a {} model cannot be written as GGUF", architecture.family);
  return *found;
}

const GgufFamily& gguf_family(const std::string& name, bool experts) {
  const auto* found = name == "llama" && experts ? std::ranges::find(kFamilies, "mixtral", &GgufFamily::model_type)
                                                 : std::ranges::find(kFamilies, name, &GgufFamily::name);
  if (found != kFamilies.end()) return *found;
  std::set<std::string_view> known;
  for (const GgufFamily& family : kFamilies) known.insert(family.name);
  refuse("the architecture '{:.100}' is not supported (known: {})", name, fmt::join(known, ", "));
}

bool is_gguf_family(std::string_view name) { return std::ranges::count(kFamilies, name, &GgufFamily::name) > 0; }

std::string gguf_tensor_name(const TensorSpec& tensor) {
  return fmt::format("{}{}{}.{}", tensor.block < 0 ? "" : fmt::format("blk.{}.", tensor.block), role_name(tensor.role),
                     tensor.expert < 0 ? "" : "_exps", tensor.is_bias() ? "bias" : "weight");
}

std::vector<GgufTensor> gguf_tensors(const Architecture& architecture) {
  std::vector<GgufTensor> tensors;
  std::map<std::string, size_t> places;
  for (const TensorSpec& part : architecture.tensors()) {
    const auto [place, added] = places.emplace(gguf_tensor_name(part), tensors.size());
    if (added) tensors.push_back({.name = place->first});
    GgufTensor& tensor = tensors[place->second];
    tensor.parts.push_back(part);
    tensor.shape = part.shape;
    if (part.expert >= 0) tensor.shape.insert(tensor.shape.begin(), std::ssize(tensor.parts));
  }
  return tensors;
}

std::optional<at::ScalarType> torch_float_type(ggml_type type) {
  for (const at::ScalarType candidate : {at::kFloat, at::kHalf, at::kBFloat16}) {
    if (ggml_float_type(candidate) == type) return candidate;
  }
  return std::nullopt;
}

ggml_type ggml_float_type(at::ScalarType type) {
  if (type == at::kHalf) return GGML_TYPE_F16;
  return type == at::kBFloat16 ? GGML_TYPE_BF16 : GGML_TYPE_F32;
}

Tensor convert_tensor(const Architecture& architecture, const TensorSpec& tensor, const Tensor& rows,
                      Direction direction) {
  const bool to_gguf = direction == Direction::kToGguf;
  if (architecture.norm == NormKind::kRmsPlusOne && role_name(tensor.role).ends_with("_norm")) {
    return rows.to(at::kFloat) + (to_gguf ? 1 : -1);
  }
  if ((tensor.role != Role::kQuery && tensor.role != Role::kKey) || !gguf_family(architecture).paired_rope) return rows;
  // A head's rows are [2, pairs] in transformers and [pairs, 2] in llama.cpp.
  const int64_t pairs = architecture.head_width / 2;
  const int64_t heads = tensor.rows() / architecture.head_width;
  return rows.reshape({heads, to_gguf ? 2 : pairs, to_gguf ? pairs : 2, -1}).transpose(1, 2).reshape(rows.sizes());
}

}  // namespace chmc
