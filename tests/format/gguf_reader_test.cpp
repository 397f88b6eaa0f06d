#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <map>

#include "format/gguf_file.h"
#include "format/gguf_fixture.h"
#include "format/gguf_vocabulary.h"

namespace chmc::test {
namespace {

class GgufReader : public GgufTest {
 protected:
  /// Writes a tiny model with its keys changed by a JSON merge patch.
  const fs::path& write_patched(const std::string& patch) {
    GgufSettings settings = gguf_settings(model.architecture);
    add_vocabulary(model, "", settings);
    settings.keys.merge_patch(Json::parse(patch));
    write_gguf(stored_as(model), settings, file, 0);
    return file;
  }

  Model model = tiny("llama", R"({"num_hidden_layers": 1})");
};

TEST_F(GgufReader, ReadsWhatLlamaQuantizeWrites) {
  write(tiny("llama", R"({"intermediate_size": 256})"));
  const fs::path theirs = folder / "theirs.gguf";
  for (const llama_ftype preset : {LLAMA_FTYPE_MOSTLY_Q4_K_M, LLAMA_FTYPE_MOSTLY_TQ2_0, LLAMA_FTYPE_MOSTLY_IQ4_XS}) {
    llama_quantize(file, theirs, preset);
    EXPECT_LT(relative_error(LlamaCpp(theirs).logits(some_tokens()), our_logits(open_gguf(theirs))), 0.04) << preset;
  }
}

TEST_F(GgufReader, TakesLlamaCppsDefaults) {
  write_patched(R"({"llama.rope.freq_base": null, "llama.attention.key_length": null, "llama.vocab_size": null,
      "llama.rope.dimension_count": null, "llama.rope.scale_linear": 2.0, "tokenizer.ggml.pre": null,
      "tokenizer.ggml.token_type": null, "general.name": null})");
  const Model read = open_gguf(file);
  const LlamaCpp runtime(file);
  EXPECT_LT(relative_error(runtime.logits(some_tokens()), our_logits(read)), 2e-3);
  const std::string text = "It's the 12345 things, and (more).";
  EXPECT_EQ(Tokenizer(Json::parse(read.side_files.at("tokenizer.json"))).encode(text), runtime.encode(text));
}

TEST_F(GgufReader, RopeDivisorsSurviveASecondConversion) {
  const Model scaled = tiny("llama", R"({"rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
      "high_freq_factor": 4, "original_max_position_embeddings": 32}})");
  const fs::path second = folder / "second.gguf";
  gguf_format({})->write(stored_as(open_gguf(write(scaled))), second);
  EXPECT_TRUE(read_gguf_file(second).tensors.contains("rope_freqs.weight"));
  EXPECT_LT(relative_error(LlamaCpp(second).logits(some_tokens()), our_logits(scaled)), 2e-3);
}

TEST_F(GgufReader, RefusesKeysByName) {
  const std::map<std::string, std::string> patches = {
      {R"({"general.architecture": "mamba"})", "architecture 'mamba' is not supported"},
      {R"({"llama.block_count": null})", "llama.block_count is missing"},
      {R"({"llama.block_count": 2})", "blk.1.attn_norm.weight is missing"},
      {R"({"llama.block_count": 4000000000})", "llama.block_count is 4000000000"},
      {R"({"llama.attention.head_count": 0})", "llama.attention.head_count is 0"},
      {R"({"llama.attention.head_count": [4]})", "llama.attention.head_count has the wrong type"},
      {R"({"llama.feed_forward_length": 96})", "blk.0.ffn_gate.weight has the shape [128, 64]"},
      {R"({"llama.rope.scaling.type": "spiral"})", "'spiral'"},
      {R"({"llama.attention.causal": false})", "not causal"},
      {R"({"general.alignment": 4096})", "is damaged"},
      {R"({"tokenizer.ggml.model": "bert"})", "'bert'"},
      {R"({"tokenizer.ggml.pre": "unheard-of"})", "'unheard-of'"},
      {R"({"tokenizer.ggml.token_type": [1]})", "token_type is shorter"},
  };
  for (const auto& [patch, cause] : patches) {
    write_patched(patch);
    EXPECT_THAT([&] { open_gguf(file); }, testing::AllOf(refuses(cause), refuses(file.string()))) << patch;
  }
}

TEST_F(GgufReader, RefusesATensorThatItWouldNotUse) {
  GgufSettings settings = gguf_settings(model.architecture);
  add_vocabulary(model, "", settings);
  settings.rope_divisors["blk.0.attn_sinks.weight"] = {1, 2, 3, 4};
  write_gguf(stored_as(model), settings, file, 0);
  EXPECT_THAT([&] { open_gguf(file); }, refuses("blk.0.attn_sinks.weight is not supported"));
}

TEST_F(GgufReader, RefusesCutFiles) {
  const std::string whole = read_file(write(model));
  for (const size_t length : {size_t{10}, size_t{1000}, whole.size() / 2, whole.size() - 1}) {
    write_file(file, whole.substr(0, length));
    EXPECT_THAT([&] { open_gguf(file); }, refuses("is cut short")) << length;
  }
  write_file(file, "");
  EXPECT_THAT([&] { open_gguf(file); }, refuses("is not a GGUF file"));
  EXPECT_THAT([&] { open_gguf(folder / "absent.gguf"); }, refuses("there is no file"));
}

TEST_F(GgufReader, RefusesAScaleThatIsNotFinite) {
  std::string bytes = read_file(write(model, "Q4_0"));
  bytes.replace(read_gguf_file(file).tensors.at("token_embd.weight").offset + 180, 2, "\xff\x7f");
  write_file(file, bytes);
  const Model read = open_gguf(file);
  EXPECT_THAT([&] { read.read(read.architecture.embedding); }, refuses("token_embd.weight holds values that are not"));
}

TEST_F(GgufReader, ADamagedHeaderIsReadOrRefused) {
  const std::string whole = read_file(write(model, "Q4_0"));
  const int64_t header = read_gguf_file(file).tensors.at("token_embd.weight").offset;
  int refused = 0;
  EXPECT_TRUE(rc::check([&] {
    // The sizes lie at the start and the tensors at the end, with the long lists between them.
    const int64_t distance = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, 1200));
    const size_t length = *rc::gen::element(1, 4, 64);
    std::string bytes = whole;
    bytes.replace(*rc::gen::element(distance, header - distance), length, length,
                  *rc::gen::element('\0', '\7', '\xff'));
    write_file(file, bytes);
    try {
      const Model read = open_gguf(file);
      for (const TensorSpec& tensor : read.architecture.tensors())
        RC_ASSERT(read.read(tensor).sizes().vec() == tensor.shape);
    } catch (const InputError&) {
      ++refused;
    }
  }));
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace chmc::test
