#include "chmc/analyze.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <string>

#include "base/files.h"
#include "base/random.h"
#include "chmc/evaluate.h"
#include "chmc/quantize.h"
#include "format/open.h"
#include "format/safetensors.h"
#include "support/errors.h"
#include "support/tiny_model.h"

namespace chmc {
namespace {

using test::refuses;
using testing::HasSubstr;

class Analyze : public testing::Test {
 protected:
  void SetUp() override {
    std::string text;
    for (int line = 0; line < 40; ++line) text += "Line " + std::to_string(line * line * 37) + " of a plain text.\n";
    write_file(options_.text, text);
    make_original("llama");
  }

  void make_original(const std::string& family) const {
    fs::remove_all(options_.model);
    test::write_tiny_model(options_.model, test::tiny_config(family), at::kFloat);
  }

  /// Makes the compressed model: a copy of the original, with these changes.
  void make_copy(const std::function<void(TensorMap&)>& change) {
    options_.compressed = folder_ / "copy";
    fs::copy(options_.model, options_.compressed, fs::copy_options::recursive | fs::copy_options::overwrite_existing);
    const Model model = open_model(options_.model);
    TensorMap tensors;
    for (const TensorSpec& spec : model.architecture.tensors()) tensors[spec.name] = model.read(spec).clone();
    change(tensors);
    save_tensors(fs::path(options_.compressed) / "model.safetensors", tensors);
  }

  Json run(const std::vector<std::string>& instruments = {}) {
    options_.instruments = instruments;
    return Json::parse(analyze(options_).json);
  }

  TemporaryFolder folder_;
  AnalyzeOptions options_{.model = folder_ / "tiny <i>",
                          .output = folder_ / "report.html",
                          .text = folder_ / "text.txt",
                          .tokens = 48,
                          .force = true,
                          .runtime = {.device = "cpu", .exact = true}};
};

TEST_F(Analyze, LocatesAPlantedError) {
  make_copy([](TensorMap& tensors) {
    Random random(1);
    tensors["model.layers.1.mlp.gate_proj.weight"].add_(random.normal({128, 1}) * random.normal({1, 64}), 0.05);
  });
  const Json result = run();
  for (const Json& layer : result["layer_drift"]["layers"]) {
    EXPECT_EQ(layer["d90"], layer["name"] == "model.layers.1.mlp.gate_proj" ? 1 : 0) << layer;
  }
  EXPECT_EQ(result["layer_drift"]["drifting"], 1);
  EXPECT_EQ(result["layer_drift"]["verdict"], "go on");
  EXPECT_EQ(result["block_drift"]["blocks"][0]["verdict"], "no drift");
  EXPECT_GT(result["block_drift"]["blocks"][1]["relative_size"], 0.01);
  EXPECT_EQ(result["topology"]["blocks"][0]["w1_h0"], 0);
  EXPECT_GT(result["topology"]["blocks"][1]["w1_h0"], 0);
  EXPECT_EQ(result["cone"]["blocks"][0]["pre"], result["cone"]["blocks"][0]["post"]);
  EXPECT_EQ(result["cone"]["blocks"][1]["projection"].size(), 48);

  const Json& steps = result["accumulation"]["steps"];
  const Evaluation whole = evaluate({.model = options_.compressed,
                                     .reference = options_.model,
                                     .text = {.file = options_.text, .max_tokens = 48},
                                     .runtime = options_.runtime});
  ASSERT_EQ(steps.size(), 2);
  EXPECT_EQ(steps[0]["perplexity_ratio"], 1);
  EXPECT_NEAR(steps[1]["kl"].get<double>(), whole.comparison.value_or(Comparison()).kl.value, 1e-9);
  EXPECT_GT(steps[1]["kl"], 1e-3);
  EXPECT_EQ(result["accumulation"]["whole"]["kl"], steps[1]["kl"]);
}

TEST_F(Analyze, CountsAChangeOutsideTheBlocksOnlyInTheWhole) {
  make_copy([](TensorMap& tensors) { tensors["model.norm.weight"].mul_(2); });
  const Json result = run({"accumulation"})["accumulation"];
  EXPECT_EQ(result["steps"].back()["perplexity_ratio"], 1);
  EXPECT_GT(result["whole"]["kl"], 1e-3);
}

TEST_F(Analyze, LeavesBiasesOutOfALayersDrift) {
  make_original("qwen2");
  make_copy([](TensorMap& tensors) { tensors["model.layers.0.self_attn.q_proj.weight"].mul_(1.25); });
  EXPECT_NEAR(run({"layer_drift"})["layer_drift"]["layers"][0]["relative_size"].get<double>(), 0.25, 1e-5);
}

TEST_F(Analyze, SeesNoChangeInFoldedScales) {
  make_copy([](TensorMap& tensors) {
    Random random(1);
    const auto weight = [&](const std::string& name) { return tensors.at("model.layers.0." + name + ".weight"); };
    const Tensor columns = random.normal({64}).exp();
    weight("input_layernorm").div_(columns);
    weight("post_attention_layernorm").div_(columns);
    for (const char* name :
         {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj", "mlp.up_proj"}) {
      weight(name).mul_(columns);
    }
    const Tensor values = random.normal({2, 1, 16}).exp();
    weight("self_attn.v_proj").div_(values.view({32, 1}));
    weight("self_attn.o_proj").view({64, 2, 2, 16}).mul_(values);
    const Tensor inner = random.normal({128}).exp();
    weight("mlp.up_proj").div_(inner.unsqueeze(1));
    weight("mlp.down_proj").mul_(inner);
  });
  const Json result = run({"weight_spectrum", "layer_drift", "block_drift"});
  EXPECT_LT(result["block_drift"]["blocks"][0]["relative_size"], 1e-5);
  ASSERT_EQ(result["layer_drift"]["layers"].size(), 14);
  for (const Json& layer : result["layer_drift"]["layers"]) EXPECT_LT(layer["relative_size"], 1e-5) << layer;
  for (const Json& layer : result["weight_spectrum"]["layers"]) {
    EXPECT_NEAR(layer["post"]["effective_rank"].get<double>(), layer["pre"]["effective_rank"].get<double>(), 1e-3);
  }
}

TEST_F(Analyze, UndoesTheFoldsOfTheQuantizer) {
  options_.compressed = folder_ / "rounded.chmc";
  // Fused layers, biases, gains of 1 + weight, a layer norm, and experts.
  for (const char* family : {"phi3", "qwen2", "gemma2", "gpt2", "mixtral"}) {
    make_original(family);
    quantize({.model = options_.model,
              .output = options_.compressed,
              .size = {.bits = 8, .group = 32},
              .recipe = "fast",
              .settings = {"fold=true"},
              .calibration = {.file = options_.text, .samples = 2, .length = 64},
              .report = false,
              .force = true,
              .runtime = options_.runtime});
    const Json layers = run({"layer_drift"})["layer_drift"]["layers"];
    ASSERT_FALSE(layers.empty());
    for (const Json& layer : layers) EXPECT_LT(layer["relative_size"], 0.015) << family << layer;
  }
}

TEST_F(Analyze, SkipsWhatNeedsACompressedModel) {
  const Json result = run();
  EXPECT_EQ(result["skipped"], Json({"block_drift", "layer_drift", "accumulation"}));
  for (const char* key : {"cone", "weight_spectrum", "topology", "kv_cache"}) EXPECT_TRUE(result.contains(key)) << key;
  EXPECT_FALSE(result.contains("block_drift"));
  const std::string page = read_file(options_.output);
  EXPECT_THAT(page, HasSubstr("need --compressed"));
  EXPECT_THAT(page, HasSubstr("tiny &#60;i&#62;"));
}

TEST_F(Analyze, CacheLossFallsWithEachBit) {
  const Json runs = run({"kv_cache"})["kv_cache"]["runs"];
  ASSERT_EQ(runs.size(), 9);
  EXPECT_EQ(runs[1]["method"], "turboquant");
  EXPECT_EQ(runs[1]["stored_bits"], 3);  // 2, and 16 for the length of 16 values
  for (size_t index = 3; index < runs.size(); ++index) {
    EXPECT_GT(runs[index]["kl"], 0);
    EXPECT_LT(runs[index]["kl"], runs[index - 3]["kl"].get<double>() / 1.5);
  }
}

TEST_F(Analyze, CutsTheTextToTheModelsContext) {
  options_.tokens = 600;
  const Json result = run({"cone"});
  EXPECT_EQ(result["tokens"], 600);
  EXPECT_EQ(result["cone"]["blocks"][0]["projection"].size(), 512);
  EXPECT_THAT(read_file(options_.output), HasSubstr("in sequences of 200"));
}

TEST_F(Analyze, RefusesATokenThatTheSmallerVocabularyLacks) {
  Json config = test::tiny_config();
  options_.compressed = folder_ / "copy";
  test::write_tiny_model(options_.compressed, config);
  const int64_t last = config["vocab_size"];
  config["vocab_size"] = last + 1;
  test::write_tiny_model(options_.model, config);
  const fs::path file = fs::path(options_.model) / "tokenizer.json";
  Json tokenizer = Json::parse(read_file(file));
  for (auto id = std::ssize(tokenizer["model"]["vocab"]); id <= last; ++id) {
    tokenizer["model"]["vocab"][fmt::format("<unused{}>", id)] = id;
  }
  Json added = tokenizer["added_tokens"][0];
  added.update({{"id", last}, {"content", fmt::format("<unused{}>", last)}});
  tokenizer["added_tokens"].push_back(added);
  write_file(file, tokenizer.dump());
  write_file(options_.text, added["content"].get<std::string>() + read_file(options_.text));
  EXPECT_THAT([&] { run({"block_drift"}); }, refuses(fmt::format("has only {} rows", last)));
}

TEST_F(Analyze, DoesNotPassExpertsForLackOfTokens) {
  make_original("qwen3_moe");
  make_copy([](TensorMap& tensors) {
    for (auto& [name, tensor] : tensors) {
      if (name.find(".experts.") != std::string::npos) tensor.neg_();
    }
  });
  const Json drift = run({"layer_drift"})["layer_drift"];
  EXPECT_EQ(drift["passing"], 0);
  EXPECT_EQ(drift["unjudged"], 2 * 4 * 3);
}

TEST_F(Analyze, PublishesNoPath) {
  make_copy([](TensorMap& /*tensors*/) {});
  run({"cone", "accumulation"});
  EXPECT_THAT(read_file(options_.output), testing::Not(HasSubstr(folder_.path().filename().string())));
}

TEST_F(Analyze, RefusesBadRequests) {
  EXPECT_THAT([&] { run({"cones"}); }, refuses("cones"));
  EXPECT_THAT([&] { run({"layer_drift"}); }, refuses("layer_drift needs --compressed"));
  write_file(options_.text, "Short.");
  EXPECT_THAT([&] { run(); }, refuses("an analysis needs 16"));
  EXPECT_FALSE(fs::exists(options_.output));
  EXPECT_EQ(run({"weight_spectrum"})["tokens"], 0);
  options_.force = false;
  EXPECT_THAT([&] { run(); }, refuses("--force"));
  options_.output = options_.text;
  EXPECT_THAT([&] { run(); }, refuses("would destroy the input"));
  options_.tokens = 0;
  EXPECT_THAT([&] { run(); }, refuses("--tokens"));
}

TEST_F(Analyze, RefusesABadCompressedModel) {
  make_copy([](TensorMap& tensors) { tensors["model.layers.1.mlp.up_proj.weight"][3].fill_(NAN); });
  for (const char* instrument : {"weight_spectrum", "block_drift", "layer_drift", "accumulation"}) {
    EXPECT_THAT([&] { run({instrument}); }, refuses("copy: tensor model.layers.1.mlp.up_proj.weight holds a NaN"));
  }
  Json deeper = test::tiny_config();
  deeper["num_hidden_layers"] = 3;
  test::write_tiny_model(options_.compressed, deeper);
  EXPECT_THAT([&] { run(); }, refuses("model.layers.2."));
}

}  // namespace
}  // namespace chmc
