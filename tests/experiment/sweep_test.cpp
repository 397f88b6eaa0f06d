#include "chmc/sweep.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "experiment/reports.h"
#include "experiment/statistics.h"
#include "support/errors.h"
#include "support/workbench.h"

namespace chmc::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

/// Runs of one model at 4 bits, with the seeds 0, 1, ...
SweepResult summarise_losses(const std::vector<std::pair<Variant, std::vector<double>>>& variants) {
  Design design{.models = {"model"}, .budgets = {4}, .baseline = variants[0].first.name, .metric = "kl"};
  std::vector<SweepRun> runs;
  for (const auto& [variant, losses] : variants) {
    design.variants.push_back(variant);
    const double bpw = variant.name == "large" ? 10 : 4;
    for (size_t seed = 0; seed < losses.size(); ++seed)
      runs.push_back({{"model", 4, variant.name}, seed, {.bpw = bpw, .kl = losses[seed]}});
  }
  return summarise_runs(design, runs);
}

// Student's own example (Biometrika, 1908): hours of sleep gained by ten patients under two drugs.
TEST(SweepStatistics, MatchThePublishedPairedTest) {
  const SweepResult result = summarise_losses({{{"one"}, {0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0}},
                                               {{"two"}, {1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4}}});
  EXPECT_FALSE(result.summaries[0].against_baseline);
  const Json second = sweep_json(result)["summary"][1];
  EXPECT_NEAR(second["mean"], 2.33, 1e-9);
  EXPECT_NEAR(second["deviation"], 2.002249, 1e-6);
  EXPECT_NEAR(second["difference"], 1.58, 1e-9);
  EXPECT_NEAR(second["difference_low"], 0.7001142, 1e-6);
  EXPECT_NEAR(second["difference_high"], 2.4598858, 1e-6);
  EXPECT_NEAR(second["p_value"], 0.002833, 1e-6);
  EXPECT_EQ(second["wins"], 0);
}

TEST(SweepStatistics, PairOnlySeedsThatBothHave) {
  const SweepResult result = summarise_losses({{{"one"}, {3}}, {{"two"}, {2, 9}}});
  EXPECT_FALSE(result.summaries[0].loss.deviation);
  const PairedComparison paired = result.summaries[1].against_baseline.value();
  EXPECT_EQ(paired.difference.mean, -1);
  EXPECT_EQ(paired.wins, 1);
  EXPECT_FALSE(paired.p_value);
}

TEST(SweepStatistics, CorrelateTheSwitchesThatVaryAtEqualBits) {
  const auto variant = [](const char* name, double damping, bool rotate, const char* grid) {
    return Variant{.name = name, .keys = {{"damping", damping}, {"rotate", rotate}, {"grid", grid}, {"fold", false}}};
  };
  const SweepResult result = summarise_losses({{variant("base", 9, true, "z"), {5, 5}},
                                               {variant("a", 1, false, "x"), {4, 4}},
                                               {variant("b", 0, true, "y"), {4, 6}},
                                               {variant("large", 0, true, "z"), {1, 1}}});
  EXPECT_TRUE(result.summaries[3].over_budget);
  std::map<std::string, double> found;
  for (const SwitchCorrelation& entry : result.correlations) found[entry.name] = entry.correlation.value();
  const auto near = [](const char* name, double sign) {  // of (1, 1, 0, 0) with (1, 1, 1, 0)
    return testing::Pair(name, testing::DoubleNear(sign / std::numbers::sqrt3, 1e-9));
  };
  EXPECT_THAT(found, ElementsAre(near("damping", 1), near("grid=x", 1), near("grid=y", -1), near("rotate", -1)));
}

TEST(SweepFiles, KeepNamesAsText) {
  const auto files = sweep_files(summarise_losses({{{"=1+2"}, {3}}, {{" @a"}, {3}}, {{"<b>\"x\",\ny"}, {2}}}));
  EXPECT_THAT(files.at("summary.csv"), HasSubstr("\"model\",4.0,\"'=1+2\",4.0,false,1,3.0,,,,0,0,,,,\n"));
  EXPECT_THAT(files.at("runs.csv"), AllOf(HasSubstr(",\"' @a\","), HasSubstr(",\"<b>\"\"x\"\",\ny\",")));
  EXPECT_THAT(files.at("summary.csv"), HasSubstr(",-1.0,")) << "numbers stay numbers";
  EXPECT_THAT(files.at("report.html"), AllOf(HasSubstr("=1+2"), Not(HasSubstr("<b>"))));
}

class Sweeps : public testing::Test {
 protected:
  SweepOptions options(const std::string& output = "out") const {
    write_file(bench_ / "grid.json", grid_.dump());
    return {.grid = bench_ / "grid.json",
            .output = bench_ / output,
            .models = {bench_.model()},
            .text_file = bench_.text(),
            .runtime = {.device = "cpu", .threads = 1}};
  }

  static std::vector<double> losses(const SweepResult& result) {
    std::vector<double> all;
    all.reserve(result.runs.size());
    for (const SweepRun& run : result.runs) all.push_back(run.figures.loss());
    return all;
  }

  int quantizations() const {
    return stages_of([&] { run_sweep(options()); })["quantizing"];
  }

  const Workbench bench_{tiny_config_with({{"num_hidden_layers", 1}})};
  Json grid_{{"recipes", "study"},
             {"settings", {{"damping", {0.01, 0.1}}}},
             {"bpw", 6},
             {"seeds", {1, 2}},
             {"calibration", {{"file", bench_.text()}, {"samples", 4}, {"length", 32}}},
             {"text", {{"max_tokens", 100}}}};
};

TEST_F(Sweeps, CrossRecipesWithTheSettingsThatTheyLeaveOpen) {
  grid_.update(Json::parse(R"({"baseline": {"base": "study", "low_rank": false},
    "recipes": ["fast", {"name": "mine", "base": "study", "damping": 0.5, "rotate": [false, true]}]})"));
  const Design design = read_design(options());
  std::vector<std::string> names;
  names.reserve(design.variants.size());
  for (const Variant& variant : design.variants) names.push_back(variant.name);
  EXPECT_THAT(names, ElementsAre("study low_rank=false", "fast damping=0.01", "fast damping=0.1", "mine rotate=false",
                                 "mine rotate=true"));
  EXPECT_EQ(design.baseline, names[0]);
  EXPECT_EQ(design.variants[4].keys["damping"], 0.5);
}

TEST_F(Sweeps, ReadWholeNumbersInAnySpelling) {
  grid_.update(Json::parse(R"({"seeds": [2.0, 18446744073709551615], "text": {"max_tokens": 2e4}})"));
  const Design design = read_design(options());
  EXPECT_THAT(design.seeds, ElementsAre(2, UINT64_MAX));
  EXPECT_EQ(design.text.max_tokens, 20000);
}

TEST_F(Sweeps, GiveTheFiguresOfQuantizeAndEvaluate) {
  QuantizeOptions alone = bench_.options("alone.chmc", {.bpw = 6}, "study");
  alone.settings = {"damping=0.1"};
  alone.calibration = {.file = bench_.text(), .samples = 4, .length = 32, .data_seed = 2};
  alone.seed = 2;
  const QuantizeResult made = quantize(alone);
  const Comparison wanted =
      *evaluate({.model = made.output, .reference = bench_.model(), .text = {.file = bench_.text(), .max_tokens = 100}})
           .comparison;
  const SweepRun last = run_sweep(options()).runs.at(3);
  EXPECT_EQ(last.figures.bpw, made.sizes.bpw);
  EXPECT_NEAR(last.figures.loss(), wanted.perplexity_ratio.value, 1e-9);
  grid_["metric"] = "kl";
  const SweepResult result = run_sweep(options());
  EXPECT_EQ(result.runs.at(3).figures.loss(), wanted.kl.value);
  EXPECT_EQ(Json::parse(read_file(bench_ / "out/results.json")), sweep_json(result));
}

TEST_F(Sweeps, VaryOnlyWhatTheyAreToldTo) {
  // Each has only the one source of chance: the first ignores the text, and the second has no SVD.
  grid_.update(Json::parse(R"({"settings": {}, "calibration": {"samples": 2, "length": 16}, "recipes": [
    {"base": "study", "feedback": "none", "low_rank": false, "rotate": true}, {"base": "study", "low_rank": false}]})"));
  for (const std::string vary : {"svd", "data", "both"}) {
    grid_["vary"] = vary;
    const std::vector<double> all = losses(run_sweep(options()));
    EXPECT_EQ(all[0] != all[2], vary != "data") << vary;
    EXPECT_EQ(all[1] != all[3], vary != "svd") << vary;
  }
}

TEST_F(Sweeps, ReuseSamplesSensitivitiesAndTheReference) {
  grid_.update(Json::parse(R"({"recipes": "fast", "settings": {}, "format": "hf", "bpw": [5, 6, 7], "seeds": 1,
    "calibration": {"samples": 2, "length": 16}})"));
  auto stages = stages_of([&] { run_sweep(options()); });
  EXPECT_EQ(stages["quantizing"], 3);
  EXPECT_EQ(stages["sampling text"], 1);
  EXPECT_EQ(stages["measuring sensitivities"], 1);
  EXPECT_EQ(stages["scoring"], 3 + 1);
  EXPECT_EQ(std::distance(fs::directory_iterator(bench_ / "out"), {}), 5 + 1) << "no work is left behind";
}

TEST_F(Sweeps, GoOnAfterAStopAndRepeatOnlyWhatHasChanged) {
  {
    int begun = 0;
    const Listening listening([&](std::string_view stage, int64_t done, int64_t /*total*/) {
      if (stage == "quantizing" && done == 0 && ++begun == 4) request_stop();
    });
    EXPECT_THROW(run_sweep(options()), Interrupted);
  }
  EXPECT_THAT(read_file(bench_ / "out/report.html"), HasSubstr("3 of 4 runs"));
  EXPECT_EQ(quantizations(), 1);
  EXPECT_EQ(losses(run_sweep(options())), losses(run_sweep(options("undisturbed"))));
  grid_["seeds"].push_back(3);
  EXPECT_EQ(quantizations(), 2);
  write_file(bench_.text(), read_file(bench_.text()) + "more, beyond what is scored");
  EXPECT_EQ(quantizations(), 6);
  grid_["text"]["max_tokens"] = 99;
  EXPECT_EQ(quantizations(), 6);
  bench_.alter("up_proj", [](const Tensor& weights) { weights.neg_(); });
  EXPECT_EQ(quantizations(), 6);
}

TEST_F(Sweeps, KnowWeightsByTheirBytesAndKeepEarlierResults) {
  grid_.update({{"settings", Json::object()}, {"seeds", 1}});
  run_sweep(options());
  const std::string table = read_file(bench_ / "out/runs.csv");
  const fs::path weights = fs::path(bench_.model()) / "model.safetensors";
  const auto time = fs::last_write_time(weights) - std::chrono::hours(1);
  fs::last_write_time(weights, time);
  EXPECT_EQ(quantizations(), 0);
  EXPECT_FALSE(fs::exists(bench_ / "out/earlier"));
  bench_.alter("up_proj", [](const Tensor& values) { values.neg_(); });
  fs::last_write_time(weights, time);
  EXPECT_EQ(quantizations(), 1);
  EXPECT_EQ(read_file(fs::directory_iterator(bench_ / "out/earlier")->path() / "runs.csv"), table);
}

TEST_F(Sweeps, PublishNoPathAndTellNamesakesApart) {
  write_file(bench_ / "mine.json", R"({"base": "study"})");
  grid_.update({{"settings", Json::object()}, {"seeds", 1}, {"recipes", bench_ / "mine.json"}});
  write_tiny_model(bench_ / "other/model", tiny_config_with({{"num_hidden_layers", 1}}), at::kBFloat16, 1);
  SweepOptions both = options();
  both.models.push_back(bench_ / "other/model");
  const SweepResult result = run_sweep(both);
  EXPECT_EQ(result.summaries.at(0).cell.model, "model");
  EXPECT_EQ(result.summaries.at(1).cell.model, "model (2)");
  const std::string folder = fs::path(bench_.model()).parent_path().filename().string();
  for (const auto& [name, contents] : contents_of(bench_ / "out"))
    EXPECT_THAT(contents, Not(HasSubstr(folder))) << name;
}

TEST_F(Sweeps, RefuseAGridPastTheLimits) {
  grid_["recipes"] = {{"name", std::string(2000, 'x')}};
  EXPECT_THAT([&] { read_design(options()); }, refuses("at most 1024 bytes"));
  grid_["recipes"] = std::string(5 << 20, 'x');
  EXPECT_THAT([&] { read_design(options()); }, refuses("the limit is 4194304"));
}

TEST_F(Sweeps, NameADamagedRecord) {
  grid_.update({{"settings", Json::object()}, {"seeds", 1}, {"metric", "kl"}});
  run_sweep(options());
  const fs::path record = fs::directory_iterator(bench_ / "out/chmc-runs")->path();
  for (const char* contents : {"{", "[]", R"({"bpw": "4"})"}) {
    write_file(record, contents);
    EXPECT_THAT([&] { run_sweep(options()); }, refuses(record.filename().string() + " is damaged"));
  }
}

TEST_F(Sweeps, ShardsCountedFromZeroOrOneCoverTheGridOnce) {
  const std::vector<double> whole = losses(run_sweep(options()));
  for (const int first : {0, 1}) {
    SweepOptions part = options(std::to_string(first));
    SweepResult result;
    for (int shard = first; shard < first + 3; ++shard) {
      EXPECT_LT(result.runs.size(), 4);
      part.shard = fmt::format("{}/3", shard);
      result = run_sweep(part);
    }
    EXPECT_EQ(losses(result), whole);
  }
  SweepOptions wrong = options();
  for (const char* shard : {"4/3", "0/0", "2", "-1/2"}) {
    wrong.shard = shard;
    EXPECT_THAT([&] { run_sweep(wrong); }, refuses("--shard"));
  }
}

TEST_F(Sweeps, RefuseMistakesBeforeAnyRun) {
  const std::map<std::string, std::string> cases{
      {R"({"seed": 1})", "did you mean 'seeds'"},
      {R"({"seeds": [1, 1]})", "each value once"},
      {R"({"seeds": []})", "at least one"},
      {R"({"seeds": [-1]})", "whole numbers"},
      {R"({"text": {"window": 1.5}})", "whole numbers"},
      {R"({"recipes": {"name": ""}})", "at least one character"},
      {R"({"vary": "date"})", "did you mean 'data'"},
      {R"({"text": {"protocl": "study"}})", "did you mean 'protocol'"},
      {R"({"calibration": {"file": "-"}})", "plain file"},
      {R"({"baseline": "study"})", "did you mean 'study damping=0.1'"},
      {R"({"settings": {"dampening": [1]}})", "did you mean 'damping'"},
      {R"({"settings": {"bpw": [3, 4]}})", "same bits"},
      {R"({"recipes": ["study", {"base": "study"}]})", "two recipes"},
      {R"({"settings": {"grid": ["column4-g128", "int8-g32"]}})", "'study grid=int8-g32' on"}};
  const Json sound = grid_;
  for (const auto& [change, cause] : cases) {
    (grid_ = sound).update(Json::parse(change));
    EXPECT_THAT([&] { run_sweep(options()); }, refuses(cause));
    EXPECT_FALSE(fs::exists(bench_ / "out"));
  }
}

TEST_F(Sweeps, ReplaceOthersFilesOnlyByForceAndNeverTheirInputs) {
  SweepOptions here = options(".");
  write_file(bench_ / "results.json", grid_.dump());
  EXPECT_THAT([&] { run_sweep(here); }, refuses("--force"));
  here.force = true;
  here.grid = bench_ / "results.json";
  EXPECT_THAT([&] { run_sweep(here); }, refuses("would destroy the input"));
}

}  // namespace
}  // namespace chmc::test
