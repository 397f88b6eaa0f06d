// For any finite weights and any text, the output is finite and close to the original, or else a tensor is named.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "grid/ggml_grid.h"
#include "support/errors.h"
#include "support/workbench.h"

namespace chmc::test {
namespace {

constexpr double kClose = 0.35;  // plain rounding to 4 bits comes to about 0.25, and unrelated logits to 1.4

Json one_block(const std::string& family = "llama") { return tiny_config_with({{"num_hidden_layers", 1}}, family); }

/// Every recipe in every format.
std::vector<QuantizeOptions> all_ways(const Workbench& bench) {
  std::vector<QuantizeOptions> ways;
  for (const std::string& output : output_names()) {
    for (const std::string recipe : {"fast", "default", "best", "study"}) {
      QuantizeOptions& options = ways.emplace_back(bench.options(output, {.bpw = 6}, recipe));
      options.calibration.length = 16;
      if (recipe == "study" && output == "out") options.settings = {"grid=int5-g32"};
      if (recipe == "study" && output == "out.gguf") options.settings = {"grid=Q5_1", "gradient_tokens=64"};
    }
  }
  return ways;
}

std::string label(const QuantizeOptions& options) {
  return options.recipe + " to " + fs::path(options.output).filename().string();
}

void expect_close(const Workbench& bench, const QuantizeOptions& options) {
  SCOPED_TRACE(label(options));
  QuantizeResult result;
  ASSERT_NO_THROW(result = quantize(options));
  EXPECT_LE(result.sizes.bpw, options.size.bpw.value_or(16));
  EXPECT_LT(bench.logit_error(result.output), kClose);
}

using Change = std::function<void(const Tensor&)>;

Change times(double factor) {
  return [factor](const Tensor& weights) { weights.mul_(factor); };
}

/// Changes to the tensors with a part in their names.
const std::map<std::string, std::map<std::string, Change>>& degeneracies() {
  static const std::map<std::string, std::map<std::string, Change>> all{
      {"AllZero", {{"", times(0)}}},
      {"ZeroValuesAndGate", {{"v_proj", times(0)}, {"gate_proj", times(0)}}},
      {"ZeroNormGains",
       {{"input_layernorm", times(0)}, {"post_attention", [](const Tensor& gain) { gain.slice(0, 0, 40).zero_(); }}}},
      {"ZeroRowsAndColumns",
       {{"_proj", [](const Tensor& weights) { weights.slice(0, 0, 9).zero_(), weights.slice(1, 0, 33).zero_(); }}}},
      {"Constant", {{"_proj", [](const Tensor& weights) { weights.fill_(0.02); }}}},
      {"Tiny",
       {{"q_proj", times(1e-10)}, {"k_proj", times(1e-40)}, {"up_proj", times(1e-20)}, {"o_proj", times(1e-30)}}},
      {"HugeWeightOnADeadInput",
       {{"up_proj", [](const Tensor& weights) { weights[2].zero_(); }},
        {"down_proj", [](const Tensor& weights) { weights[1][2].fill_(3e4); }}}},
      {"ActivationsBeyondHalf", {{"gate_proj", times(300)}, {"up_proj", times(300)}, {"down_proj", times(300)}}}};
  return all;
}

std::vector<std::string> degeneracy_names() {
  std::vector<std::string> names;
  for (const auto& entry : degeneracies()) names.push_back(entry.first);
  return names;
}

class DegenerateWeights : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Quantize, DegenerateWeights, testing::ValuesIn(degeneracy_names()),
                         [](const auto& named) { return named.param; });

TEST_P(DegenerateWeights, StayCloseInEveryWay) {
  const Workbench bench(one_block());
  for (const auto& [part, change] : degeneracies().at(GetParam())) bench.alter(part, change);
  for (const QuantizeOptions& options : all_ways(bench)) expect_close(bench, options);
}

// Scales that cancel in the model's function, but that 16-bit scales, or squares in fp32, cannot follow.
TEST(ExtremeScales, StayCloseOrAreRefusedByName) {
  for (const double factor : {1e8, 1e-8, 1e25}) {
    const Workbench bench(one_block());
    bench.alter("up_proj", times(factor));
    bench.alter("down_proj", times(1 / factor));
    for (const QuantizeOptions& options : all_ways(bench)) {
      try {
        EXPECT_LT(bench.logit_error(quantize(options).output), kClose) << factor << ", " << label(options);
      } catch (const InputError& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("model.layers.0.mlp.")) << factor << ", " << label(options);
      }
    }
  }
}

TEST(NonFiniteWeights, AreNamedBeforeAnyWork) {
  for (const auto& [name, value] : {std::pair("model.layers.0.input_layernorm.weight", std::nan("")),
                                    {"lm_head.weight", -std::numeric_limits<double>::infinity()}}) {
    const Workbench bench(one_block());
    bench.alter(name, [bad = value](const Tensor& weights) { weights.flatten()[17].fill_(bad); });
    for (const QuantizeOptions& options : all_ways(bench)) {
      EXPECT_THAT([&] { quantize(options); }, refuses(name));
      EXPECT_FALSE(fs::exists(options.output) || fs::exists(options.output + ".work"));
    }
  }
}

TEST(OddText, FewOrRepeatedTokensStayCloseInEveryWay) {
  const Workbench bench(one_block());
  for (const std::string& text :
       {std::string("AB"), std::string(500, 'A'), std::string(400, 'A') + "BCDEFGHIJKLMNOPQRSTUVWXYZ"}) {
    write_file(bench.text(), text);
    for (const QuantizeOptions& options : all_ways(bench)) expect_close(bench, options);
  }
}

TEST(OddText, NoneOrOneTokenIsRefused) {
  const Workbench bench(one_block());
  for (const char* text : {"", "A"}) {
    write_file(bench.text(), text);
    EXPECT_THAT([&] { quantize(bench.options("out")); }, refuses("text.txt"));
  }
}

TEST(OddText, FiveTokensWithoutDampingRecordWhatWasUsed) {
  const Workbench bench(one_block());
  write_file(bench.text(), "ABCDE");
  for (QuantizeOptions& options : all_ways(bench)) {
    if (options.recipe == "best") continue;  // It samples more.
    options.settings.insert(options.settings.end(), {"damping=0", "shrinkage=0"});
    const QuantizeResult result = quantize(options);
    EXPECT_GT(result.sizes.layers[0].damping, 0) << label(options);
    EXPECT_LT(bench.logit_error(result.output), kClose) << label(options);
  }
}

TEST(OddText, ExpertsThatSawNoTokenGetTheSameFormat) {
  const Workbench bench(tiny_config_with({{"num_hidden_layers", 1}, {"num_experts_per_tok", 1}}, "mixtral"));
  write_file(bench.text(), "ABC");
  for (const std::string& output : output_names()) {
    const QuantizeResult result = quantize(bench.options(output, {.bpw = 8.5}));
    std::vector<int64_t> tokens;
    for (const Layer& layer : result.sizes.layers) {
      EXPECT_NE(layer.grid, "dense");
      tokens.push_back(layer.tokens.value());
    }
    EXPECT_THAT(tokens, testing::Contains(0));
    EXPECT_LT(bench.logit_error(result.output), kClose) << output;
  }
}

TEST(LowRank, HelpsWithActivationsInFourDirections) {
  const Workbench bench(one_block(), at::kFloat);
  bench.alter("embed_tokens", [](const Tensor& table) { table.copy_(table.slice(1, 0, 4).mm(table.slice(0, 0, 4))); });
  QuantizeOptions options = bench.options("out.chmc", {.bpw = 8.5}, "study");
  options.settings = {"damping=0"};
  const QuantizeResult with = quantize(options);
  EXPECT_EQ(with.sizes.layers[0].rank, 8);
  const double error = bench.logit_error(with.output);
  options.settings.emplace_back("low_rank=false");
  EXPECT_LT(error, bench.logit_error(quantize(options).output));
}

TEST(FaintRows, DecodeToNextToNothingOnEveryGrid) {
  const Workbench bench(tiny_config_with({{"num_hidden_layers", 1},
                                          {"hidden_size", 256},
                                          {"head_dim", 8},
                                          {"intermediate_size", 32},
                                          {"tie_word_embeddings", true}}));
  const Tensor magnitudes = at::tensor({0.0, 1e-10, 1e-20, 1e-30, 1e-40}).unsqueeze(1);
  for (const char* part : {"embed_tokens", "up_proj"})
    bench.alter(part, [&](const Tensor& weights) { weights.slice(0, 0, 5).mul_(magnitudes); });
  bench.alter("input_layernorm", times(0));  // No input of q, k and v has any importance.

  std::vector<QuantizeOptions> ways{bench.options("out", {.bits = 4, .layers = {"up_proj=int4-g32"}}, "fast"),
                                    bench.options("out.chmc", {.bpw = 4, .layers = {"embed=trellis"}}, "fast")};
  for (const std::string& type : ggml_grid_names())
    ways.push_back(bench.options("out.gguf", {.type = type, .layers = {"embed=" + type}}, "fast"));
  for (const QuantizeOptions& options : ways) {
    SCOPED_TRACE(options.size.layers[0]);
    const Model model = open_model(quantize(options).output);
    for (const TensorSpec& spec : model.architecture.tensors())
      EXPECT_TRUE(model.read(spec).isfinite().all().item<bool>()) << spec.name;
    for (const TensorSpec& spec : {model.architecture.embedding, model.architecture.sublayers[1].inputs[1].weight}) {
      const Tensor rows = model.read(spec).slice(0, 0, 5).abs();
      EXPECT_EQ(to_number(rows[0].max()), 0) << spec.name;
      EXPECT_LT(to_number(rows.max()), 1e-6) << spec.name;
    }
  }
}

}  // namespace
}  // namespace chmc::test
