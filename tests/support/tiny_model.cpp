#include "support/tiny_model.h"

#include <cmath>

#include "base/files.h"
#include "base/random.h"
#include "format/folder_layout.h"
#include "format/safetensors.h"
#include "model/architecture.h"

namespace chmc::test {
namespace {

constexpr int kEndOfTextId = 256;
constexpr const char* kEndOfText = "<|endoftext|>";

/// The tokens of the 256 bytes: printable ones stand for themselves, and the others for U+0100 onward.
Json byte_tokens() {
  Json tokens = Json::object();
  int spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const int point = printable ? byte : spare++;
    tokens[Json::parse(fmt::format(R"("\u{:04x}")", point)).get<std::string>()] = byte;
  }
  return tokens;
}

Json tiny_tokenizer(int64_t vocabulary) {
  Json tokens = byte_tokens();
  tokens[kEndOfText] = kEndOfTextId;
  Json merges = Json::array();
  for (std::string merge : {"Ġ t",  "Ġ a", "h e", "i n",  "r e", "o n", "Ġt he", "e r",  "Ġ s",  "a t", "Ġ w",
                            "Ġ o",  "e n", "Ġ c", "i t",  "i s", "a n", "o r",   "e s",  "Ġ b",  "e d", "Ġ f",
                            "in g", "Ġ p", "o u", "Ġa n", "a l", "a r", "Ġt o",  "Ġo f", "Ġan d"}) {
    const int64_t id = std::ssize(tokens);
    if (id >= vocabulary) break;
    merges.push_back(merge);
    tokens[merge.erase(merge.find(' '), 1)] = id;
  }
  const Json byte_level{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", true}};
  const Json end{{"id", kEndOfTextId}, {"content", kEndOfText}, {"single_word", false}, {"lstrip", false},
                 {"rstrip", false},    {"normalized", false},   {"special", true}};
  return {{"version", "1.0"},
          {"added_tokens", Json::array({end})},
          {"normalizer", nullptr},
          {"pre_tokenizer", byte_level},
          {"post_processor", byte_level},
          {"decoder", byte_level},
          {"model", {{"type", "BPE"}, {"vocab", tokens}, {"merges", merges}}}};
}

/// Scaled so that every layer's output, and the logits, are of the order of 1.
Tensor random_tensor(const Architecture& model, const TensorSpec& spec, Random& random) {
  const Tensor noise = random.normal(spec.shape);
  if (spec.is_bias()) return noise * 0.1;
  if (spec.shape.size() == 1) return (noise * 0.2) + (model.norm == NormKind::kRmsPlusOne ? 0 : 1);
  const Tensor matrix = noise / std::sqrt(static_cast<double>(spec.columns()));
  return spec.transposed ? matrix.t() : matrix;
}

Json family_keys(const std::string& family) {
  static const Json kKeys = Json::parse(R"({
    "mistral": {"sliding_window": 8},
    "qwen3": {"head_dim": 16},
    "gemma": {"head_dim": 16},
    "gemma2": {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 8},
    "gemma3_text": {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 8, "sliding_window_pattern": 2},
    "phi3": {"original_max_position_embeddings": 256},
    "qwen3_moe": {"head_dim": 16, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64,
                  "norm_topk_prob": true},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2}})");
  if (family == "gpt2") return {{"n_embd", 64}, {"n_inner", 128}, {"n_layer", 2}, {"n_head", 4}, {"n_positions", 256}};
  Json keys{{"hidden_size", 64},        {"intermediate_size", 128}, {"num_hidden_layers", 2},
            {"num_attention_heads", 4}, {"num_key_value_heads", 2}, {"max_position_embeddings", 256}};
  keys.update(kKeys.value(family, Json::object()));
  return keys;
}

}  // namespace

const std::vector<std::string>& tiny_families() {
  static const std::vector<std::string> kFamilies{"llama", "mistral", "qwen2",       "qwen3",     "smollm3", "phi3",
                                                  "gemma", "gemma2",  "gemma3_text", "qwen3_moe", "mixtral", "gpt2"};
  return kFamilies;
}

Json tiny_config(const std::string& family) {
  Json config = family_keys(family);
  config["model_type"] = family;
  config["vocab_size"] = 288;
  config["bos_token_id"] = kEndOfTextId;
  config["eos_token_id"] = kEndOfTextId;
  config["pad_token_id"] = nullptr;
  return config;
}

void write_tiny_model(const fs::path& folder, const Json& config, at::ScalarType type, uint64_t seed) {
  const Architecture model = describe(config);
  Random random(seed);
  TensorMap tensors;
  for (const TensorSpec& spec : model.tensors()) tensors[spec.name] = random_tensor(model, spec, random).to(type);
  fs::create_directories(folder);
  save_tensors(folder / kWeightsFile, tensors, {{"format", "pt"}});
  write_file(folder / kConfigFile, pretty_json(with_float_type(config, type)));
  write_file(folder / "tokenizer.json", pretty_json(tiny_tokenizer(model.vocabulary)));
  write_file(folder / "tokenizer_config.json", pretty_json({{"bos_token", kEndOfText}, {"eos_token", kEndOfText}}));
}

}  // namespace chmc::test
