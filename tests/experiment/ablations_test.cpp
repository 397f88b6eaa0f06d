#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "experiment/design.h"
#include "support/workbench.h"

namespace chmc::test {
namespace {

/// The study's formula for a matrix of o outputs and i inputs, and what the other grids store.
int64_t true_bytes(const Variant& variant, int64_t o, int64_t i, int64_t rank) {
  const std::map<std::string, int64_t> bits{{"column4-g128", (4 * o * i) + (16 * ceil_divide(o, 128) * i)},
                                            {"column4-g64", (4 * o * i) + (16 * ceil_divide(o, 64) * i)},
                                            {"lloyd4-g128", (4 * o * i) + (16 * ceil_divide(o, 128) * i)},
                                            {"ragged4-g128", (4 * o * i) + (16 * o * ceil_divide(i, 128))},
                                            {"int4-row", (4 * o * i) + (16 * o)},
                                            {"qjl", o * ((32 * ceil_divide(i / 4, 32)) + 16)}};
  const int64_t rotation_seed = variant.keys.at("rotate") == true ? 64 : 0;
  return (bits.at(variant.keys.at("grid")) + (16 * rank * (o + i)) + rotation_seed) / 8;
}

TEST(Ablations, EachOfTheStudysGridIsStoredAndCountedAtItsTrueSize) {
  const Workbench bench(tiny_config_with({{"num_hidden_layers", 1}, {"intermediate_size", 160}}));
  const Design design = read_design({.grid = CHMC_SOURCE_FOLDER "/configs/sweeps/study.json"});
  std::set<double> errors;
  for (const Variant& variant : design.variants) {
    SCOPED_TRACE(variant.name);
    QuantizeOptions options = bench.options("out.chmc", {.bpw = 6}, variant.recipe);
    options.settings = variant.settings;
    const QuantizeResult result = quantize(options);
    EXPECT_LE(result.sizes.bpw, 6);
    EXPECT_EQ(plan_sizes(options, "chmc", /*measure=*/false).bpw, result.sizes.bpw);
    const SafetensorsReader file(result.output);
    auto layer = result.sizes.layers.begin();
    for (const TensorSpec& spec : open_model(result.output).architecture.tensors()) {
      if (!spec.is_block_matrix()) continue;
      EXPECT_EQ(layer->rank > 0, variant.keys["low_rank"] == true);
      EXPECT_EQ(layer->bytes, true_bytes(variant, spec.rows(), spec.columns(), layer->rank));
      EXPECT_EQ(layer++->bytes, file.entries().at(spec.name).bytes);
    }
    const double error = bench.logit_error(result.output);
    EXPECT_LT(error, variant.name == "QJL" ? 1.4 : 0.3);
    EXPECT_TRUE(errors.insert(error).second) << "the switch has no effect";
  }
}

TEST(Ablations, FirstBlocksLeavesTheOthersExactAndCountsThemDense) {
  const Workbench bench;
  QuantizeOptions options = bench.options("out.chmc", {.bpw = 6}, "study");
  options.settings = {"first_blocks=1"};
  const QuantizeResult result = quantize(options);
  EXPECT_GT(result.sizes.bpw, (16 + 5.5) / 2);
  EXPECT_LE(result.sizes.bpw, (16 + 6.0) / 2);
  const Model original = open_model(bench.model());
  const Model stored = open_model(result.output);
  for (const TensorSpec& spec : original.architecture.tensors()) {
    EXPECT_EQ(stored.read(spec).to(at::kFloat).equal(original.read(spec).to(at::kFloat)),
              spec.block != 0 || !spec.is_block_matrix())
        << spec.name;
  }
}

}  // namespace
}  // namespace chmc::test
