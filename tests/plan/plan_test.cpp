#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <limits>
#include <regex>

#include "format/gguf_presets.h"
#include "plan/allocate.h"
#include "plan/recipe.h"
#include "support/errors.h"
#include "support/workbench.h"

namespace chmc::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::StartsWith;

Json shaped(int hidden, int heads, int key_value_heads, int intermediate, int blocks) {
  return {{"hidden_size", hidden},
          {"num_attention_heads", heads},
          {"num_key_value_heads", key_value_heads},
          {"intermediate_size", intermediate},
          {"num_hidden_layers", blocks},
          {"torch_dtype", "bfloat16"}};
}

/// From a folder that holds nothing but the config.
Sizes plan_of(const Json& changes, QuantizeOptions options, const std::string& format = "") {
  const TemporaryFolder folder;
  write_file(folder / "config.json", tiny_config_with(changes).dump());
  options.model = folder.path().string();
  options.runtime.threads = 1;
  return plan_sizes(options, format, /*measure=*/false);
}

Sizes smol_plan(const SizeOptions& size, const std::string& format = "hf") {
  return plan_of(shaped(576, 9, 3, 1536, 2), {.size = size}, format);
}

std::vector<std::string> first_grids(const Sizes& sizes) {
  std::vector<std::string> grids(7);
  for (size_t index = 0; index < grids.size(); ++index) grids[index] = sizes.layers.at(index).grid;
  return grids;
}

int64_t weight_bytes(const fs::path& output) {
  int64_t total = 0;
  for (const auto& [name, bytes] : contents_of(output)) {
    if (name.empty() || name.ends_with(".safetensors")) total += std::ssize(bytes);
  }
  return total;
}

/// The number after `flag` in the refusal of these options.
double suggested(const std::string& flag, const QuantizeOptions& options) {
  try {
    quantize(options);
  } catch (const InputError& error) {
    std::cmatch match;
    if (std::regex_search(error.what(), match, std::regex(flag + " ([0-9.]+)"))) return std::stod(match[1]);
    throw;
  }
  throw Error("it was not refused");
}

TEST(StudyPlan, GivesThePublishedRanksAndBits) {
  struct Published {
    Json shape;
    std::vector<int64_t> ranks;
    double bpw;
  };
  for (const Published& model : {Published{shaped(576, 9, 3, 1536, 30), {2, 1, 1, 2, 4, 4, 3}, 4.2665},
                                 Published{shaped(896, 14, 2, 4864, 24), {4, 1, 1, 4, 7, 7, 7}, 4.2724},
                                 Published{shaped(2048, 32, 4, 5632, 22), {10, 2, 2, 10, 15, 15, 15}, 4.2837}}) {
    const Sizes sizes = plan_of(model.shape, {.recipe = "study"});
    EXPECT_NEAR(sizes.bpw, model.bpw, 5e-5);
    ASSERT_EQ(sizes.layers.size(), 7 * model.shape["num_hidden_layers"].get<size_t>());
    for (size_t index = 0; index < sizes.layers.size(); ++index) {
      EXPECT_EQ(sizes.layers[index].rank, model.ranks[index % 7]) << sizes.layers[index].name;
    }
  }
}

class Budget : public testing::TestWithParam<std::string> {
 protected:
  const Workbench bench_{tiny_config_with({{"tie_word_embeddings", GetParam() == "out.gguf"}})};
};
INSTANTIATE_TEST_SUITE_P(Formats, Budget, testing::ValuesIn(output_names()));

TEST_P(Budget, BitsPerWeightAreUsedUpAndNeverExceeded) {
  double last_error = 1;
  for (const double bpw : {4.6, 6.0, 7.9}) {
    const QuantizeResult result = quantize(bench_.options(GetParam(), {.bpw = bpw}));
    EXPECT_LE(result.sizes.bpw, bpw);
    EXPECT_GT(result.sizes.bpw, bpw - 0.4);
    EXPECT_EQ(result.sizes.file_bytes, weight_bytes(result.output));
    EXPECT_LT(bench_.logit_error(result.output), last_error) << bpw;
    last_error = bench_.logit_error(result.output);
  }
}

TEST_P(Budget, ReportedBitsAccountForTheFilesGrowth) {
  constexpr double kWeights = 2 * 64 * (64 + 32 + 32 + 64 + (3 * 128));
  const Sizes small = quantize(bench_.options(GetParam(), {.bpw = 4.6}, "fast")).sizes;
  const Sizes large = quantize(bench_.options(GetParam(), {.bpw = 7.5}, "fast")).sizes;
  EXPECT_NEAR(*large.file_bytes - *small.file_bytes, (large.bpw - small.bpw) * kWeights / 8, 256);
}

TEST_P(Budget, SizeIsACeilingOnTheRealFiles) {
  const auto least = static_cast<int64_t>(suggested("--size", bench_.options(GetParam(), {.bytes = 1000})));
  EXPECT_THAT([&] { quantize(bench_.options(GetParam(), {.bytes = least - 1})); }, refuses("too small"));
  for (const int64_t bytes : {least, least + 9000, least + 30000}) {
    const QuantizeResult result = quantize(bench_.options(GetParam(), {.bytes = bytes}));
    EXPECT_LE(weight_bytes(result.output), bytes);
    EXPECT_GT(weight_bytes(result.output), bytes - 6000);
  }
}

TEST_P(Budget, TheBitsThatARefusalSuggestsWork) {
  const double least = suggested("--bpw", bench_.options(GetParam(), {.bpw = 0.1}));
  EXPECT_FALSE(fs::exists(bench_ / GetParam()) || fs::exists(bench_ / (GetParam() + ".work")));
  EXPECT_LE(quantize(bench_.options(GetParam(), {.bpw = least})).sizes.bpw, least);
}

TEST_P(Budget, KeptLayersAreExactAndCountAgainstIt) {
  const QuantizeResult result =
      quantize(bench_.options(GetParam(), {.bpw = 6.5, .layers = {R"(layers\.0\.mlp\.down_proj=keep)"}}, "fast"));
  EXPECT_LE(result.sizes.bpw, 6.5);
  EXPECT_EQ(result.sizes.layers[6].bpw, 16);
  const Model original = open_model(bench_.model());
  const TensorSpec& kept = original.architecture.sublayers[1].outputs[0].weight;
  EXPECT_TRUE(open_model(result.output).read(kept).to(at::kFloat).equal(original.read(kept).to(at::kFloat)));
}

TEST(StudyPlan, TheBitsThatARefusalSuggestsWork) {
  const Workbench bench;
  for (const double bpw : {0.1, 4.2875}) {
    const double least = suggested("--bpw", bench.options("out.chmc", {.bpw = bpw}, "study"));
    EXPECT_LE(quantize(bench.options("out.chmc", {.bpw = least}, "study")).sizes.bpw, least);
  }
}

TEST(Plan, MeasuredIsTheOneThatQuantizeUses) {
  const Workbench bench;
  for (const char* output : {"layers.0.self_attn.o_proj", "layers.0.mlp.down_proj"})
    bench.alter(output, [](const Tensor& weights) { weights.mul_(1e-3); });
  const QuantizeOptions options = bench.options("out", {.bpw = 6.5});
  const Sizes planned = plan_sizes(options, "hf", /*measure=*/true);
  const Sizes made = quantize(options).sizes;
  for (size_t index = 0; index < made.layers.size(); ++index) {
    EXPECT_EQ(planned.layers[index].grid, made.layers[index].grid);
    EXPECT_THAT(made.layers[index].grid, StartsWith(index < 7 ? "int4" : "int8")) << "only block 1 matters";
  }
}

TEST(Plan, BitsAndGroupGiveOneGrid) {
  EXPECT_THAT(first_grids(smol_plan({.bits = 4})), Each("int4-g64"));
  EXPECT_DOUBLE_EQ(smol_plan({.bits = 4, .group = 32}).bpw, 4.5);
  EXPECT_DOUBLE_EQ(smol_plan({.bits = 4, .group = 32, .zero_points = true}).bpw, 4.625);
  EXPECT_THAT(first_grids(smol_plan({.bits = 8, .group = 0})), Each("int8-row"));
  EXPECT_THAT([] { smol_plan({.bits = 4, .group = 128}); }, refuses("fit every layer are: 16, 32, 64"));
}

TEST(Plan, TypesAreTakenInAnyCaseAndFallBackByRowLength) {
  const std::vector<std::string> grids = first_grids(smol_plan({.type = "q4_k"}, "gguf"));
  EXPECT_EQ(grids[6], "Q4_K");
  EXPECT_EQ(grids[0], gguf_fallback_type("Q4_K", 576));
  EXPECT_THAT([] { smol_plan({.type = "Q4_KM"}, "gguf"); }, refuses("did you mean 'Q4_K"));
}

TEST(Plan, PresetsGiveTheirSize) {
  for (const int hidden : {96, 256}) {
    const Workbench bench(tiny_config_with({{"hidden_size", hidden}, {"intermediate_size", 256}}));
    for (const std::string preset : {"Q3_K_S", "q4_k_m", "Q5_K_S"}) {
      const int64_t bytes = gguf_preset_bytes(open_model(bench.model()), preset);
      const Sizes sizes = plan_sizes(bench.options("", {.type = preset}, "fast"), "gguf", /*measure=*/false);
      EXPECT_LE(*sizes.file_bytes, bytes) << preset;
      EXPECT_GT(*sizes.file_bytes, 0.97 * bytes) << preset;
    }
  }
}

TEST(Plan, TheLastMatchingPinHoldsAndFusedLayersFollow) {
  const Sizes sizes = smol_plan({.bits = 4, .layers = {"mlp=int8-row", "down_proj=keep", "v_proj=INT8-g32"}});
  EXPECT_THAT(first_grids(sizes),
              ElementsAre("int8-g32", "int8-g32", "int8-g32", "int4-g64", "int8-row", "int8-row", "dense"));
}

TEST(Plan, GroupsSurviveTensorParallelism) {
  const Json shape = shaped(256, 8, 8, 384, 1);
  const auto split = [&](SizeOptions size) {
    size.tensor_parallel = 4;
    return first_grids(plan_of(shape, {.size = size}));
  };
  EXPECT_EQ(split({.bpw = 4.5})[6], "int4-g32");  // 96 columns for each GPU
  EXPECT_THAT(split({.bits = 4}), Each("int4-g32"));
  EXPECT_THAT([&] { split({.bits = 4, .group = 128}); }, refuses("over 4 GPUs"));
}

std::vector<std::string> all_grids(const Sizes& sizes) {
  std::vector<std::string> grids;
  for (const auto* layers : {&sizes.layers, &sizes.tables}) {
    for (const Layer& layer : *layers) grids.push_back(layer.grid);
  }
  return grids;
}

TEST(Plan, AFourBitFolderHasNoWiderLayerHoweverMuchOneMatters) {
  const Workbench bench(tiny_config_with({{"hidden_size", 256}, {"head_dim", 8}, {"intermediate_size", 1024}}));
  bench.alter("down_proj", [](const Tensor& weights) { weights.mul_(1e-3); });
  const auto grids = [&](const SizeOptions& size) {
    return all_grids(plan_sizes(bench.options("", size, "fast"), "hf", /*measure=*/true));
  };
  EXPECT_THAT(grids({}), Each(StartsWith("int4")));
  EXPECT_THAT(grids({.bpw = 4.5}), Each(StartsWith("int4")));
  EXPECT_THAT(grids({.bytes = 1'090'000}), Each(StartsWith("int4")));
  EXPECT_THAT(grids({.bpw = 4.625, .zero_points = true}), Each(testing::EndsWith("-zp")));
  EXPECT_THAT(grids({.bpw = 4.6}), testing::Contains(StartsWith("int8")));
}

// The widths of Qwen3-30B-A3B.
TEST(Plan, ExpertsAlwaysHaveGroups) {
  Json config = tiny_config("qwen3_moe");
  config.update(shaped(2048, 32, 4, 6144, 1));
  config.update({{"head_dim", 128}, {"moe_intermediate_size", 768}, {"num_experts", 32}});
  const auto experts_grid = [&](const SizeOptions& size) { return plan_of(config, {.size = size}).layers.back().grid; };
  EXPECT_EQ(experts_grid({.tensor_parallel = 8}), "int4-g32");
  EXPECT_EQ(experts_grid({.bpw = 4.13}), "int4-g128");
  EXPECT_EQ(experts_grid({.bits = 4, .zero_points = true}), "int4-g128");
  EXPECT_THAT([&] { experts_grid({.bpw = 4.1}); }, refuses("--bpw 4.11"));
  EXPECT_THAT([&] { experts_grid({.tensor_parallel = 16}); }, refuses("lower --tensor-parallel"));
}

TEST(Plan, AnAmpleBudgetStopsAtEightToNineBits) {
  const Workbench bench;
  for (const auto& [output, recipe] :
       {std::pair("out", "fast"), {"out.gguf", "fast"}, {"out.chmc", "fast"}, {"out.chmc", "study"}}) {
    for (const SizeOptions& size : {SizeOptions{.bytes = 4'000'000'000}, {.bpw = 16}}) {
      EXPECT_THAT(quantize(bench.options(output, size, recipe)).sizes.bpw,
                  testing::AllOf(testing::Ge(8), testing::Le(9)))
          << output << ", " << recipe;
    }
  }
}

TEST(Plan, AnotherToolsTypeIsAnsweredWithWhatTheFormatTakes) {
  for (const std::string type : {"FP8", "AWQ", "W4A16", "nvfp4", "int4"}) {
    for (const auto& [format, taken] : {std::pair("hf", "--bits 4"), {"gguf", "Q4_K_M"}, {"chmc", "trellis"}}) {
      const auto plan = [&, name = format] { smol_plan({.type = type}, name); };
      EXPECT_THAT(plan, refuses(taken));
      EXPECT_THAT(plan, testing::Not(refuses("qjl")));
    }
  }
}

TEST(Plan, RefusesWishesThatCannotWork) {
  const std::vector<std::pair<SizeOptions, std::string>> cases{
      {{.bpw = 4, .bits = 4}, "exclude each other"},
      {{.group = 32}, "--group needs --bits"},
      {{.bits = 9}, "from 2 to 8"},
      {{.bpw = 0}, "above 0"},
      {{.bpw = std::numeric_limits<double>::quiet_NaN()}, "above 0"},
      {{.type = "Q4_K"}, "cannot hold"},
      {{.layers = {"q_proj"}}, "REGEX=GRID"},
      {{.layers = {"(=keep"}}, "not a regular expression"},
      {{.layers = {"query=keep"}}, "matches no layer"},
      {{.layers = {"q_proj=int4-g6r"}}, "did you mean 'int4-g64'"},
      {{.layers = {"mlp=keep"}}, "too small"},
      {{.type = "int4-g64-zp"}, "needs --zero-points"},
      {{.tensor_parallel = 0}, "--tensor-parallel"},
      {{.tensor_parallel = 5}, "--tensor-parallel"}};
  for (const auto& one : cases) EXPECT_THAT([&] { smol_plan(one.first); }, refuses(one.second));
  EXPECT_THAT([] { smol_plan({}, "ggml"); }, refuses("did you mean 'gguf'"));
}

/// The least loss of any choice from the lists from `first` on.
double least_loss(const std::vector<std::vector<Option>>& lists, size_t first, int64_t budget) {
  double least = std::numeric_limits<double>::infinity();
  if (first == lists.size()) return budget >= 0 ? 0 : least;
  for (const Option& option : lists[first])
    least = std::min(least, option.loss + least_loss(lists, first + 1, budget - option.bytes));
  return least;
}

// The greedy choice is optimal for some budget that is less than one step below the given one.
RC_GTEST_PROP(Allocate, IsWithinOneStepOfBruteForce, ()) {
  constexpr int kLongestStep = 20;
  const auto draw = [](int least, int beyond) { return *rc::gen::resize(100, rc::gen::inRange(least, beyond)); };
  std::vector<std::vector<Option>> lists(draw(1, 8));
  int64_t budget = draw(0, 80);
  for (std::vector<Option>& options : lists) {
    options.resize(draw(1, 5));
    for (Option& option : options) option = {.bytes = draw(0, kLongestStep + 1), .loss = 1.0 * draw(0, 100)};
    budget += std::ranges::min(options, {}, &Option::bytes).bytes;
  }
  const std::vector<size_t> chosen = allocate(lists, budget);
  Option total;
  for (size_t list = 0; list < lists.size(); ++list) {
    total.bytes += lists[list][chosen[list]].bytes;
    total.loss += lists[list][chosen[list]].loss;
  }
  RC_ASSERT(total.bytes <= budget);
  RC_ASSERT(total.loss <= least_loss(lists, 0, budget - kLongestStep));
  for (size_t list = 0; list < lists.size(); ++list) {
    const Option& taken = lists[list][chosen[list]];
    for (const Option& other : lists[list])
      RC_ASSERT(other.loss >= taken.loss || total.bytes - taken.bytes + other.bytes > budget);
  }
}

// The small steps each buy more for a byte, but taking three of them would leave no room for the large one.
TEST(Allocate, GivesUpSmallStepsForALargeOne) {
  std::vector<std::vector<Option>> lists(3, {{.bytes = 0, .loss = 2}, {.bytes = 1, .loss = 0}});
  lists.push_back({{.bytes = 0, .loss = 10}, {.bytes = 10, .loss = 0}});
  EXPECT_THAT(allocate(lists, 12), testing::ElementsAre(1, 1, 0, 1));
}

TEST(Recipe, AFileBuildsOnItsBaseAndSettingsComeLast) {
  const TemporaryFolder folder;
  write_file(folder / "mine.json", R"({"base": "study", "damping": 0.1, "power_iterations": 7})");
  const Recipe recipe = load_recipe(folder / "mine.json", {"damping=.2", "reorder=False", "Feedback=block"});
  EXPECT_EQ(recipe.name, "mine");
  EXPECT_EQ(recipe.grid, "column4-g128");
  EXPECT_EQ(recipe.power_iterations, 7);
  EXPECT_EQ(recipe.damping, 0.2);
  EXPECT_FALSE(recipe.reorder);
  EXPECT_EQ(recipe.feedback, "block");
}

TEST(Recipe, MistakesAreRefusedWithTheNearestMatch) {
  EXPECT_THAT([] { load_recipe("defualt", {}); }, refuses("did you mean 'default'"));
  EXPECT_THAT([] { load_recipe("missing.json", {}); }, refuses("missing.json"));
  const std::map<std::string, std::string> cases{{"dampening=0.1", "did you mean 'damping'"},
                                                 {"feedback=strikt", "did you mean 'strict'"},
                                                 {"damping", "KEY=VALUE"},
                                                 {"damping=-1", "damping takes a number"},
                                                 {"damping=nan", "damping takes a decimal number"},
                                                 {"damping=1e999", "recipe key damping"},
                                                 {"power_iterations=1.5", "whole number"},
                                                 {"damping=0,1", "damping"},
                                                 {"damping=", "damping"},
                                                 {"tokens=16.000", "tokens"},
                                                 {"fold=maybe", "fold"},
                                                 {"candidates=7", "multiple of 8"}};
  for (const auto& one : cases) EXPECT_THAT([&] { load_recipe("default", {one.first}); }, refuses(one.second));
}

TEST(ParseSize, TakesSizesAsPeopleTypeThem) {
  const std::map<std::string, int64_t> cases{
      {"4200000000", 4'200'000'000}, {"4.2GB", 4'200'000'000}, {"4.2 GiB", 4'509'715'661},
      {"500m", 500'000'000},         {" 1 kib ", 1024},        {".5T", 500'000'000'000},
      {"4e9", 4'000'000'000},        {"12 bytes", 12}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(parse_size(text), bytes) << text;
  for (const char* text : {"", "GB", "-1GB", "4,2GB", "4.2XB", "1.2.3", "nan", "0", "1e30", "4GBs"})
    EXPECT_THROW(parse_size(text), InputError) << text;
  EXPECT_EQ(size_text(4'200'000'000), "4.20 GB");
  EXPECT_EQ(size_text(999), "999 bytes");
}

}  // namespace
}  // namespace chmc::test
