#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "chmc/export.h"
#include "pipeline/job.h"
#include "support/errors.h"
#include "support/workbench.h"

namespace chmc::test {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Key;
using testing::Not;

constexpr const char* kSampling = "sampling text";
constexpr const char* kMeasuring = "measuring sensitivities";

std::set<std::string> names_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::path& entry : fs::directory_iterator(folder)) names.insert(entry.filename().string());
  return names;
}

double first_norms_change(const Workbench& bench, const std::string& output) {
  const Model model = open_model(bench.model());
  const TensorSpec& norm = model.architecture.sublayers[0].norm.weight;
  return to_number((open_model(output).read(norm) - model.read(norm)).abs().max());
}

class Families : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Quantize, Families, testing::ValuesIn(tiny_families()));

// Uneven columns call for large folded scales; one that was not divided out again would dwarf 8 bits' error.
TEST_P(Families, FoldingLeavesTheFunctionUnchanged) {
  Json config = tiny_config(GetParam());
  if (config.contains("num_experts_per_tok")) config["num_experts_per_tok"] = 4;  // No choice for an error to flip.
  if (GetParam() == "mistral") config["sliding_window"] = nullptr;                // Its GGUF has no place for one.
  const Workbench bench(config);
  bench.alter(GetParam() == "gpt2" ? "h." : ".layers.", [](const Tensor& weights) {
    if (weights.dim() == 2) weights.mul_(Random(1).uniform({weights.size(1)}).mul_(-2).exp_() * 2);
  });
  const char* packed = GetParam() == "gpt2" ? "out.chmc" : "out";  // A folder cannot hold GPT-2 rounded.
  for (const auto& [output, recipe] : {std::pair(packed, "default"), {"out.gguf", "fast"}}) {
    const bool gguf = std::string_view(output).ends_with("gguf");
    QuantizeOptions options = bench.options(output, {.type = gguf ? "Q8_0" : "int8-g32"}, recipe);
    options.settings = {"tolerance=0"};  // A wrong fold would otherwise be redone without.
    options.rescale = true;
    const QuantizeResult result = quantize(options);
    EXPECT_LT(bench.logit_error(result.output), 0.03) << output;
    EXPECT_GT(first_norms_change(bench, result.output), 0.1) << output;
  }
}

TEST_P(Families, KeepTheOriginalsBasisByDefault) {
  Json config = tiny_config(GetParam());
  if (GetParam() == "mistral") config["sliding_window"] = nullptr;
  const Workbench bench(config);
  const Model original = open_model(bench.model());
  for (const char* output : {GetParam() == "gpt2" ? "out.chmc" : "out", "out.gguf"}) {
    const bool gguf = std::string_view(output).ends_with("gguf");
    const Model stored =
        open_model(quantize(bench.options(output, {.type = gguf ? "Q8_0" : "int8-g32"}, "fast")).output);
    for (const TensorSpec& spec : original.architecture.tensors()) {
      const Tensor wanted = original.read(spec).to(at::kFloat);
      EXPECT_LE(to_number((stored.read(spec) - wanted).norm() / wanted.norm()), spec.shape.size() == 2 ? 0.02 : 0)
          << spec.name;
    }
  }
}

TEST(Basis, ARecipeThatNamesFoldHasItsWay) {
  const Workbench bench;
  write_file(bench / "folds.json", R"({"base": "fast", "fold": true})");
  write_file(bench / "silent.json", R"({"base": "default", "fold": null})");
  const auto folds = [&](const std::string& recipe, const std::vector<std::string>& settings, bool rescale) {
    QuantizeOptions options = bench.options("out", {.bits = 4}, recipe);
    options.settings = settings;
    options.rescale = rescale;
    const bool changed = first_norms_change(bench, quantize(options).output) > 0;
    EXPECT_EQ(read_file(bench / "out/README.md").find("LoRA") != std::string::npos, changed);
    return changed;
  };
  EXPECT_TRUE(folds(bench / "folds.json", {}, false));
  EXPECT_TRUE(folds("fast", {"fold=true"}, false));
  EXPECT_FALSE(folds("fast", {"fold=false"}, true));
  EXPECT_FALSE(folds(bench / "silent.json", {}, false));
  EXPECT_TRUE(folds(bench / "silent.json", {}, true));
}

// Calibration sees only printable bytes. The unit that they leave idle gets the smallest scale.
TEST(Basis, FoldsMakeNoActivationOfAnFp16ModelLarger) {
  const Workbench bench(tiny_config_with({{"num_hidden_layers", 1}}), at::kHalf);
  bench.alter("up_proj", [](const Tensor& weights) { weights[5].mul_(1e-3); });
  QuantizeOptions options = bench.options("out", {.bits = 8}, "fast");
  options.rescale = true;
  const auto peaks = [](const Model& model) {
    std::vector<Tensor> all;
    const Hooks hooks{.on_linear = [&](const TensorSpec&, const Tensor& input, const Tensor&) {
      all.push_back(input.flatten(0, -2).abs().amax(0));
    }};
    run_decoder(model, {at::arange(256, at::kLong).view({2, -1})}, at::kCPU, hooks);
    return at::cat(all);
  };
  const Tensor growth = peaks(open_model(quantize(options).output)) / peaks(open_model(bench.model()));
  EXPECT_LT(to_number(growth.max()), 1.1);
  EXPECT_LT(to_number(growth.min()), 0.5) << "it folds all the same";
}

class Runs : public testing::TestWithParam<std::string> {
 protected:
  /// The files of a run that nothing disturbs.
  std::map<std::string, std::string> undisturbed() const {
    QuantizeOptions fresh = options_;
    fresh.output = bench_ / ("fresh/" + GetParam());
    fresh.work_folder.clear();
    return contents_of(quantize(fresh).output);
  }

  bool gives(const std::map<std::string, std::string>& wanted) const {
    return contents_of(quantize(options_).output) == wanted;
  }

  const Workbench bench_;
  QuantizeOptions options_ = bench_.options(GetParam(), {.bpw = 5});
};
INSTANTIATE_TEST_SUITE_P(Formats, Runs, testing::ValuesIn(output_names()));

TEST_P(Runs, GoOnAfterAStopAndGiveTheSameBytes) {
  const auto wanted = undisturbed();
  for (const int64_t sublayers : {0, 2, 3}) {
    fs::remove_all(options_.output);
    stop_after(sublayers, options_);
    EXPECT_THAT(names_in(bench_ / "."), ElementsAre("fresh", "model", GetParam() + ".work", "text.txt"));
    auto stages = stages_of([&] { EXPECT_TRUE(gives(wanted)) << sublayers; });
    EXPECT_EQ(stages[kMeasuring], 0);
    EXPECT_EQ(stages["quantizing"], sublayers == 0 ? 1 : 0) << "runs that start at the first block";
    EXPECT_THAT(names_in(bench_ / "."), ElementsAre("fresh", "model", GetParam(), "text.txt"));
  }
}

TEST_P(Runs, SpillToDiskAndGiveTheSameBytes) {
  options_.calibration.samples = 40;  // two chunks
  const auto wanted = undisturbed();
  Job job(options_, format_kind(options_.output), ModelParts::kEverything);
  job.prepare();
  const int64_t least = job.needs.peak_memory - job.needs.shelf_memory;
  options_.max_memory = least + 100'000;
  bool spilled = false;
  const Listening listening([&](std::string_view stage, int64_t /*done*/, int64_t /*total*/) {
    spilled = spilled || (stage == "quantizing" && !fs::is_empty(options_.output + ".work/chmc-scratch"));
  });
  EXPECT_TRUE(gives(wanted));
  EXPECT_TRUE(spilled);
  options_.max_memory = least - 1;
  EXPECT_THAT([&] { quantize(options_); }, refuses("--max-memory"));
}

TEST_P(Runs, ASecondSizeReusesSamplesAndSensitivities) {
  options_.calibration.file.clear();
  options_.work_folder = bench_ / "work";
  fs::create_directory(options_.work_folder);
  write_file(bench_ / "work/notes.txt", "mine");
  EXPECT_THAT(stages_of([&] { quantize(options_); }), AllOf(Contains(Key(kSampling)), Contains(Key(kMeasuring))));
  options_.size.bpw = 6;
  const auto wanted = undisturbed();
  EXPECT_THAT(stages_of([&] { EXPECT_TRUE(gives(wanted)); }),
              Not(AnyOf(Contains(Key(kSampling)), Contains(Key(kMeasuring)))));
  EXPECT_EQ(read_file(bench_ / "work/notes.txt"), "mine");
}

TEST_P(Runs, ASecondSizeOfFastReusesWhateverCovariancesAreLeft) {
  options_.recipe = "fast";
  options_.work_folder = bench_ / "work";
  quantize(options_);
  options_.size.bpw = 6;
  const auto wanted = undisturbed();
  EXPECT_TRUE(gives(wanted));

  const fs::path kept = options_.work_folder / fs::path(*names_in(options_.work_folder).begin());
  ASSERT_THAT(names_in(kept), ElementsAre("0", "1", "2", "3"));
  stop_after(2, options_);
  fs::remove(kept / "3");
  EXPECT_TRUE(gives(wanted)) << "the stream catches up, from a bookmark that it had not reached";
  fs::create_hard_link(kept / "1", bench_ / "link");
  fs::copy_file(kept / "1", kept / "3", fs::copy_options::overwrite_existing);
  EXPECT_TRUE(gives(wanted)) << "one file in place of another is not trusted";
  EXPECT_TRUE(fs::equivalent(kept / "1", bench_ / "link")) << "the others are read, not gathered again";
}

TEST_P(Runs, TheReportScoresWhatIsStored) {
  write_file(bench_ / "held-out.txt", read_file(bench_.text()).substr(1000, 200));
  options_.report = true;
  options_.report_text = bench_ / "held-out.txt";
  const QuantizeResult result = quantize(options_);
  const Evaluation again = evaluate({.model = result.output,
                                     .reference = bench_.model(),
                                     .text = {.file = options_.report_text},
                                     .runtime = options_.runtime});
  EXPECT_GT(again.comparison->kl.value, 0);
  EXPECT_EQ(result.report->comparison->kl.value, again.comparison->kl.value);
  if (GetParam() != "out") return;
  EXPECT_THAT(read_file(bench_ / "out/README.md"),
              testing::HasSubstr(fmt::format("± {:.2g} nats per token, on {} tokens of `held-out.txt`",
                                             again.comparison->kl.error, again.tokens)));
}

TEST_P(Runs, ExportKeepsTheStoredValues) {
  const std::string output = quantize(options_).output;
  export_model({.model = output, .output = bench_ / "dense", .type = "F32", .runtime = options_.runtime});
  EXPECT_DOUBLE_EQ(bench_.logit_error(bench_ / "dense"), bench_.logit_error(output));
}

TEST(Quantize, NoticesEachChangeSinceAnUnfinishedRun) {
  const Workbench bench;
  QuantizeOptions options = bench.options("out", {.bpw = 5}, "fast");
  const std::map<std::string, std::function<void()>> changes{
      {"weights", [&] { bench.alter("layers.0.mlp.up_proj", [](const Tensor& weights) { weights.neg_(); }); }},
      {"weights, under the same date",
       [&] {
         const fs::path file = fs::path(bench.model()) / "model.safetensors";
         const auto date = fs::last_write_time(file);
         bench.alter("layers.0.mlp.down_proj", [](const Tensor& weights) { weights.neg_(); });
         fs::last_write_time(file, date);
       }},
      {"text", [&] { write_file(bench.text(), read_file(bench.text()).replace(0, 5, "other")); }},
      {"recipe", [&] { options.settings = {"damping=0.1"}; }},
      {"size", [&] { options.size.bpw = 7; }},
      {"seed", [&] { options.seed = 1; }},
      {"data seed", [&] { options.calibration.data_seed = 1; }}};
  for (const auto& [what, change] : changes) {
    stop_after(2, options);
    change();
    const auto resumed = contents_of(quantize(options).output);
    EXPECT_TRUE(resumed == contents_of(quantize(options).output)) << what;
  }
}

TEST(Quantize, JoinsEachSampledWindowFromSeveralTexts) {
  const Workbench bench(tiny_config_with({{"max_position_embeddings", 512}}));
  QuantizeOptions options = bench.options("out");
  options.calibration = {.samples = 2, .length = 385};
  Job job(options, FormatKind::kFolder, ModelParts::kEverything);
  job.prepare();
  const WorkFolder work(bench / "work");
  const Tensor windows = job.calibration_tokens(work);
  const Tensor texts = job.samples(work, 6, 129, 2 * options.seed);
  EXPECT_TRUE(windows[0].equal(at::cat({texts[0], texts[2], texts[4].slice(0, 0, 127)})));
  EXPECT_TRUE(windows[1].equal(at::cat({texts[1], texts[3], texts[5].slice(0, 0, 127)})));
}

TEST(Quantize, CalibratesOnTheFirstTokenThatLlamaCppWillAdd) {
  const Workbench bench;
  write_file(bench / "model/tokenizer_config.json", R"({"bos_token": "<|endoftext|>", "add_bos_token": true})");
  const WorkFolder work(bench / "work");
  for (const FormatKind kind : {FormatKind::kGguf, FormatKind::kFolder}) {
    Job job(bench.options(""), kind, ModelParts::kEverything);
    job.prepare();
    for (const Tensor& tokens : {job.calibration_tokens(work), job.held_out_tokens(work)})
      EXPECT_EQ((tokens.select(1, 0) == 256).all().item<bool>(), kind == FormatKind::kGguf);
  }
}

TEST(Quantize, RefusesToWriteIntoAFolderOfTexts) {
  const Workbench bench;
  fs::create_directory(bench / "texts");
  fs::copy_file(bench.text(), bench / "texts/a.txt");
  QuantizeOptions options = bench.options("texts/out");
  options.calibration.file = bench / "texts";
  EXPECT_THAT([&] { quantize(options); }, refuses("would be read as text"));
}

TEST(Quantize, RefusesAWorkFolderThatIsInUse) {
  const Workbench bench;
  const WorkFolder taken(bench / "out.work");
  EXPECT_THAT([&] { quantize(bench.options("out")); }, refuses("another run"));
}

TEST(Quantize, ARehearsalWritesNothingAndBoundsTheSize) {
  const Workbench bench;
  const QuantizeOptions options = bench.options("new/out", {.bits = 4});
  const Rehearsal rehearsal = rehearse(options);
  EXPECT_THAT(names_in(bench / "."), ElementsAre("model", "text.txt"));
  const QuantizeResult result = quantize(options);
  EXPECT_EQ(rehearsal.calibration_tokens, result.calibration_tokens);
  EXPECT_EQ(rehearsal.sizes.bpw, result.sizes.bpw);
  EXPECT_GE(rehearsal.sizes.file_bytes, result.sizes.file_bytes);
}

}  // namespace
}  // namespace chmc::test
