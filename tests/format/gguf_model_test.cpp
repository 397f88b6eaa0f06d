#include <gmock/gmock.h>

#include <algorithm>
#include <utility>

#include "format/gguf_fixture.h"
#include "format/gguf_header.h"

namespace chmc::test {
namespace {

using testing::ElementsAre;

constexpr const char* kWide = R"({"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1})";

struct Variant {
  std::string name;
  std::string family;
  std::string changes = "{}";
};

void PrintTo(const Variant& variant, std::ostream* stream) { *stream << variant.changes; }  // NOLINT: GoogleTest's name

std::vector<Variant> variants() {
  const std::string longrope = R"("rope_scaling": {"type": "longrope", "short_factor": [1, 1.5, 2, 2, 3, 3, 4, 4],
      "long_factor": [2, 3, 4, 5, 6, 7, 8, 9]}, "original_max_position_embeddings": )";
  std::vector<Variant> all = {
      {"biases", "llama", R"({"attention_bias": true, "mlp_bias": true, "tie_word_embeddings": true, "head_dim": 32})"},
      {"linear", "llama", R"({"rope_scaling": {"type": "linear", "factor": 4}})"},
      {"dynamic", "llama", R"({"rope_scaling": {"type": "dynamic", "factor": 4}})"},
      {"llama3", "llama", R"({"rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
          "high_freq_factor": 4, "original_max_position_embeddings": 32}})"},
      {"yarn", "qwen2", R"({"rope_theta": 5e5,
          "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 64}})"},
      {"yarn_amplitude", "llama", R"({"rope_parameters": {"rope_type": "yarn", "factor": 4, "attention_factor": 1.5,
          "original_max_position_embeddings": 64, "rope_theta": 100}})"},
      {"long_rope", "llama", "{" + longrope + "16}"},
      {"short_rope", "phi3", R"({"max_position_embeddings": 1024, )" + longrope + "256}"},
      {"long_rope", "phi3", "{" + longrope + "16}"},
      {"partial_rope", "phi3", R"({"partial_rotary_factor": 0.75})"},
      {"no_rope", "smollm3", R"({"num_hidden_layers": 5})"},
      {"no_window", "mistral", R"({"sliding_window": null})"},
      {"scale", "gemma2",
       R"({"query_pre_attn_scalar": 40, "attn_logit_softcapping": 2, "final_logit_softcapping": 3})"},
      {"late_window", "gemma2", R"({"layer_types": ["full_attention", "sliding_attention"]})"},
      {"scale", "gemma3_text", R"({"query_pre_attn_scalar": 256, "tie_word_embeddings": false, "head_dim": 32})"},
      {"two_ropes", "gemma3_text", R"({"num_hidden_layers": 7, "sliding_window_pattern": 6, "rope_local_base_freq": 50,
          "rope_scaling": {"rope_type": "linear", "factor": 8}})"},
      {"all_sliding", "gemma2", R"({"layer_types": ["sliding_attention", "sliding_attention"]})"},
      {"all_sliding", "gemma3_text", R"({"sliding_window_pattern": 6})"},
      {"none_sliding", "gemma3_text", R"({"sliding_window_pattern": 1})"},
      {"untied", "gpt2", R"({"tie_word_embeddings": false})"},
  };
  for (const std::string& family : tiny_families()) all.push_back({"plain", family});
  return all;
}

class GgufVariant : public GgufTest, public testing::WithParamInterface<Variant> {};

INSTANTIATE_TEST_SUITE_P(Gguf, GgufVariant, testing::ValuesIn(variants()),
                         [](const auto& test) { return test.param.family + "_" + test.param.name; });

TEST_P(GgufVariant, LlamaCppComputesOurLogits) {
  const Model model = tiny(GetParam().family, GetParam().changes);
  const LlamaCpp runtime(write(model));
  const Tensor tokens = some_tokens(std::min(24, llama_model_n_ctx_train(runtime.model())));
  const Tensor expected = our_logits(model, tokens);
  EXPECT_LT(relative_error(runtime.logits(tokens), expected), 2e-3);
  EXPECT_LT(relative_error(our_logits(open_gguf(file), tokens), expected), 1e-4);
}

class GgufFamilies : public GgufTest, public testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(Gguf, GgufFamilies, testing::ValuesIn(tiny_families()),
                         [](const auto& test) { return test.param; });

TEST_P(GgufFamilies, RoundedWeightsComeBackAndRunInLlamaCpp) {
  const StoredModel stored = stored_as(tiny(GetParam(), "{}", at::kBFloat16), "Q5_1");
  gguf_format({})->write(stored, file);
  const Model read = open_gguf(file);
  EXPECT_TRUE(read.quantized);
  for (const TensorSpec& tensor : stored.source.architecture.tensors()) {
    EXPECT_TRUE(read.read(tensor).allclose(decode(stored.tensor(tensor)).to(at::kFloat), 0, 1e-7)) << tensor.name;
  }
  // llama.cpp rounds the activations to 8 bits, which now and then sends a token to another expert.
  const Tensor expected = our_logits(read, some_tokens(8));
  const Tensor errors = (LlamaCpp(file).logits(some_tokens(8)) - expected).norm(2, 1) / expected.norm(2, 1);
  EXPECT_LT(to_number(errors.median()), 0.04);
}

TEST_P(GgufFamilies, TheSizeIsKnownAhead) {
  const auto format = gguf_format({});
  StoredModel stored = stored_as(tiny(GetParam(), "{}", at::kHalf), "IQ4_NL");
  stored.record = std::string(kMaxRecordBytes - 2, 'x');
  int64_t bound = format->overhead_bytes(stored.source);
  for (const TensorSpec& tensor : stored.source.architecture.tensors()) {
    bound += is_gguf_matrix(tensor) ? stored.tensor(tensor).bytes() : format->dense_bytes(stored.source, tensor);
  }
  EXPECT_EQ(format->write(stored, file), bound);
  EXPECT_EQ(fs::file_size(file), bound);
}

TEST_F(GgufTest, LlamaCppRunsEveryType) {
  const Model model = tiny("llama", kWide);
  for (const std::string& type : ggml_grid_names()) {
    const LlamaCpp runtime(write(model, type));
    EXPECT_LT(relative_error(runtime.logits(some_tokens(8)), our_logits(open_gguf(file), some_tokens(8))), 0.04)
        << type;
    std::string description(100, '\0');
    llama_model_desc(runtime.model(), description.data(), description.size());
    EXPECT_THAT(description, testing::HasSubstr(type));
  }
}

TEST_F(GgufTest, DenseMatricesKeepTheirType) {
  for (const at::ScalarType type : {at::kHalf, at::kBFloat16}) {
    const Model model = tiny("gpt2", "{}", type);
    EXPECT_LT(relative_error(LlamaCpp(write(model)).logits(some_tokens()), our_logits(model)), 0.02);
    const Model read = open_gguf(file);
    EXPECT_EQ(read.float_type, at::kBFloat16);  // since F16 weights say nothing of the activations
    EXPECT_FALSE(read.quantized);
    for (const TensorSpec& tensor : model.architecture.tensors()) {
      EXPECT_EQ(read.read(tensor).scalar_type(), is_gguf_matrix(tensor) ? type : at::kFloat) << tensor.name;
    }
  }
}

TEST_F(GgufTest, RowsThatNoBlockFitsStayDense) {
  const Model model = tiny("llama", R"({"intermediate_size": 172, "vocab_size": 291})");
  const TensorSpec& down = model.architecture.sublayers[1].outputs[0].weight;
  EXPECT_THAT(gguf_format({})->menu(model.architecture, down), testing::IsEmpty());
  EXPECT_THAT(gguf_format({})->menu(model.architecture, model.architecture.embedding),
              ElementsAre("IQ4_NL", "Q4_1", "Q5_0", "Q5_1", "Q8_0"));
  EXPECT_LT(relative_error(LlamaCpp(write(model, "Q8_0")).logits(some_tokens()), our_logits(model)), 0.04);
}

TEST_F(GgufTest, OnlyTheExpertsOfAStackAreTied) {
  const Model model = tiny("mixtral");
  const std::vector<ModuleSpec>& inputs = model.architecture.sublayers[1].inputs;
  const auto format = gguf_format({});
  EXPECT_EQ(format->tie(inputs[0].weight), format->tie(inputs[2].weight));
  EXPECT_NE(format->tie(inputs[0].weight), format->tie(inputs[1].weight));
  EXPECT_NE(format->tie(inputs[0].weight), format->tie(model.architecture.sublayers[3].inputs[0].weight));
  StoredModel mixed = stored_as(model, "Q4_0");
  mixed.tensor = [&](const TensorSpec& tensor) {
    return stored_as(model, tensor.expert == 1 ? "Q8_0" : "").tensor(tensor);
  };
  EXPECT_THAT([&] { format->write(mixed, file); }, refuses("blk.0.ffn_gate_exps.weight must all have one type"));
  EXPECT_FALSE(fs::exists(file));
}

TEST_F(GgufTest, AWindowThatLlamaCppIgnoresLimitsTheContext) {
  EXPECT_EQ(LlamaCpp(write(tiny("mistral"))).value("llama.context_length"), "8");
  EXPECT_EQ(LlamaCpp(write(tiny("phi3", R"({"sliding_window": 100})"))).value("phi3.context_length"), "100");
  EXPECT_EQ(LlamaCpp(write(tiny("gemma2"))).value("gemma2.context_length"), "256");
}

TEST_F(GgufTest, RefusesWhatLlamaCppWouldComputeDifferently) {
  const std::vector<Variant> refused = {
      {"hidden_act", "llama", R"({"hidden_act": "gelu"})"},
      {"head_dim", "qwen2", R"({"head_dim": 32})"},
      {"q_proj.bias", "qwen3", R"({"attention_bias": true})"},
      {"lm_head.weight", "gemma2", R"({"tie_word_embeddings": false})"},
      {"attn_logit_softcapping", "gemma2", R"({"attn_logit_softcapping": null})"},
      {"one block", "gemma2", R"({"num_hidden_layers": 1})"},
      {"norm_topk_prob", "qwen3_moe", R"({"norm_topk_prob": false})"},
      {"layers.0.mlp.gate_proj", "qwen3_moe", R"({"mlp_only_layers": [0]})"},
      {"rope settings of block 1", "smollm3", R"({"no_rope_layers": [1, 0]})"},
      {"rope settings", "llama", R"({"rope_scaling": {"type": "yarn", "factor": 4, "beta_fast": 2}})"},
      {"rope settings", "qwen2", R"({"rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
          "high_freq_factor": 4}})"},
      {"scale of its attention scores", "gpt2", R"({"scale_attn_weights": false})"},
  };
  for (const Variant& variant : refused) {
    const Model model = tiny(variant.family, variant.changes);
    EXPECT_THAT([&] { gguf_format({})->check(model); }, refuses(variant.name)) << variant.changes;
  }
}

TEST_F(GgufTest, RefusesWeightsThatOverflowTheirType) {
  StoredModel stored = stored_as(tiny());
  stored.tensor = [](const TensorSpec& tensor) { return encode_dense(at::full(tensor.shape, 1e6).to(at::kHalf)); };
  EXPECT_THAT([&] { gguf_format({})->write(stored, file); }, refuses("token_embd.weight holds values that are not"));
}

TEST_F(GgufTest, KeepsTheRecord) {
  StoredModel stored = stored_as(tiny());
  stored.record = {{"recipe", "default"}, {"bpw", 4.5}};
  gguf_format({})->write(stored, file);
  EXPECT_EQ(Json::parse(LlamaCpp(file).value("chmc.record")), stored.record);
}

TEST_F(GgufTest, ShardsLoadInLlamaCppAndStayWithinTheirLimit) {
  const Model model = tiny();
  const int64_t weights = gguf_format({})->write(stored_as(model), file) - gguf_format({})->overhead_bytes(model) +
                          kMaxRecordBytes + kGgufAlignment;
  for (const int64_t limit : {1, 75'000, 200'000}) {
    const TemporaryFolder shards;
    const auto format = gguf_format({.split_bytes = limit});
    const int64_t written = format->write(stored_as(model), shards / "x.gguf");
    EXPECT_LE(written, weights + format->overhead_bytes(model));
    const Model read = open_model(shards / "x.gguf");
    int64_t total = 0;
    for (const fs::path& shard : read.files) {
      total += static_cast<int64_t>(fs::file_size(shard));
      EXPECT_TRUE(limit == 1 || std::cmp_less_equal(fs::file_size(shard), limit)) << shard;
    }
    EXPECT_EQ(total, written);
    EXPECT_EQ(read.files.front().filename(), fmt::format("x-00001-of-{:05}.gguf", read.files.size()));
    EXPECT_LT(relative_error(LlamaCpp(read.files.front()).logits(some_tokens()), our_logits(model)), 2e-3);
    EXPECT_TRUE(our_logits(open_gguf(read.files.back())).equal(our_logits(model)));
    fs::remove(read.files.back());
    EXPECT_THAT([&] { open_gguf(read.files.front()); }, refuses(read.files.back().string()));
  }
}

TEST_F(GgufTest, PresetSizesAreThoseOfLlamaQuantize) {
  const std::map<std::string, llama_ftype> presets = {
      {"Q3_K_S", LLAMA_FTYPE_MOSTLY_Q3_K_S}, {"Q3_K_M", LLAMA_FTYPE_MOSTLY_Q3_K_M},
      {"Q3_K_L", LLAMA_FTYPE_MOSTLY_Q3_K_L}, {"q4_k_s", LLAMA_FTYPE_MOSTLY_Q4_K_S},
      {"Q4_K_M", LLAMA_FTYPE_MOSTLY_Q4_K_M}, {"Q5_K_M", LLAMA_FTYPE_MOSTLY_Q5_K_M}};
  const Model model = tiny("llama", R"({"intermediate_size": 256, "num_hidden_layers": 9, "num_key_value_heads": 1})");
  write(model);
  for (const auto& [name, preset] : presets) {
    llama_quantize(file, folder / "theirs.gguf", preset);
    EXPECT_NEAR(gguf_preset_bytes(model, name) - kMaxRecordBytes, fs::file_size(folder / "theirs.gguf"), 64) << name;
  }
  EXPECT_THAT([&] { gguf_preset_bytes(model, "Q4_KM"); }, refuses("did you mean 'Q4_K_M'"));
}

TEST(GgufFallback, IsTheNearestTypeThatFits) {
  EXPECT_EQ(gguf_fallback_type("Q4_K", 512), "Q4_K");
  EXPECT_EQ(gguf_fallback_type("Q2_K", 576), "IQ4_NL");
  EXPECT_EQ(gguf_fallback_type("Q5_K", 576), "Q5_0");
  EXPECT_EQ(gguf_fallback_type("Q4_0", 576), "Q4_0");
  EXPECT_EQ(gguf_fallback_type("Q8_0", 172), "");
}

}  // namespace
}  // namespace chmc::test
