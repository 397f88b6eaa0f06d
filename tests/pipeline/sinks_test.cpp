// Attention sinks: a few tokens whose stream one unit of an MLP makes hundreds of times as long as the others'.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "calibration/streams.h"
#include "solver/solver.h"
#include "support/workbench.h"

namespace chmc::test {
namespace {

constexpr int64_t kSinkToken = '#';
constexpr int64_t kUnit = 7;

/// The first input of the stream is set by kSinkToken alone. It fires kUnit, whose weight `outlier` makes the sink.
void plant_sink(const Workbench& bench, double outlier) {
  bench.alter("embed_tokens", [](const Tensor& table) {
    table.select(1, 0).zero_();
    table[kSinkToken][0].fill_(1);
  });
  bench.alter("o_proj", [](const Tensor& weights) { weights.mul_(0.1)[0].zero_(); });
  for (const char* layer : {"layers.0.mlp.gate_proj", "layers.0.mlp.up_proj"})
    bench.alter(layer, [](const Tensor& weights) { weights[kUnit].zero_()[0].fill_(4); });
  bench.alter("layers.0.mlp.down_proj", [&](const Tensor& weights) { weights[3][kUnit].fill_(outlier); });
}

/// Of the sink's stream after the last block, relative to the original's.
double sink_error(const Workbench& bench, const std::string& output) {
  const auto stream = [](const std::string& model) {
    return run_decoder(open_model(model), {at::full({1, 1}, kSinkToken, at::kLong)}, at::kCPU)[0];
  };
  const Tensor wanted = stream(bench.model());
  EXPECT_GT(to_number(wanted.norm()), 100);
  return to_number((stream(output) - wanted).norm() / wanted.norm());
}

// Tempered, the sink counts as one token in a thousand, and a row's scale is fitted without its outlier.
TEST(Sinks, AStepThatRuinsThemIsRedone) {
  const Workbench bench(tiny_config_with({{"num_hidden_layers", 1}, {"intermediate_size", 1024}}));
  plant_sink(bench, 1);
  for (const auto& [output, recipe] : {std::pair("out", "fast"), {"out", "default"}, {"out.chmc", "default"}}) {
    QuantizeOptions options = bench.options(output, {.type = "int4-row"}, recipe);
    EXPECT_LT(sink_error(bench, quantize(options).output), 0.1) << recipe;
    options.settings = {"tolerance=0"};
    EXPECT_GT(sink_error(bench, quantize(options).output), 0.3) << recipe;
  }
}

// Counted in full, the one stray token outweighs all real sinks, and the fit takes the outlier to nearly zero.
TEST(Sinks, ATokenThatRoundingTurnsIntoOneDoesNotUndoTheRealOnes) {
  constexpr int64_t kStrayToken = 200;
  constexpr double kOutlier = 2;
  const Workbench bench(tiny_config_with({{"num_hidden_layers", 1}}));
  plant_sink(bench, kOutlier);
  bench.alter("embed_tokens", [](const Tensor& table) {
    table.select(1, 1).zero_();
    table[kStrayToken][1].fill_(1);
  });
  bench.alter("o_proj", [](const Tensor& weights) { weights[1].zero_(); });
  const Tensor tokens = (Random(1).uniform({32, 32}) * 64).to(at::kLong) + 48;
  tokens.select(1, 0).fill_(kSinkToken);
  tokens[5][9].fill_(kStrayToken);

  const Model model = open_model(bench.model());
  Shelf shelf(bench / ".", int64_t{1} << 30, at::kCPU);
  Streams streams(model, model, shelf, {.paired = true, .temper_sinks = true});
  streams.embed({tokens});
  Sublayer mlp(model, 1, {});
  streams.before_inputs(1, mlp);
  for (Linear& input : mlp.inputs) {
    const Tensor weights = input.weight().clone();
    weights[kUnit][1].fill_(4);
    input.set_weight(weights);
  }
  const OutputEvidence evidence = streams.before_outputs(mlp);
  const Solver solver(evidence.branches[0], {}, {.regulariser = {.shrinkage = 0.05, .damping = 0.005}});
  EXPECT_LT(std::abs(to_number(solver.regress(evidence.shortfall)[3][kUnit])), 0.02 * kOutlier);
}

}  // namespace
}  // namespace chmc::test
