#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "calibration/sampler.h"
#include "calibration/spread.h"
#include "model/tokens.h"
#include "pipeline/texts.h"
#include "scoring/score.h"
#include "support/errors.h"
#include "support/workbench.h"
#include "text/unicode.h"

namespace chmc::test {
namespace {

using testing::ElementsAre;

constexpr Token kBos = 256;

void add_bos(Model& model) {
  Json tokenizer = Json::parse(model.side_files.at("tokenizer.json"));
  tokenizer["post_processor"] = Json::parse(R"({"type": "TemplateProcessing", "pair": [],
    "single": [{"SpecialToken": {"id": "<|endoftext|>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "special_tokens": {"<|endoftext|>": {"id": "<|endoftext|>", "ids": [256], "tokens": ["<|endoftext|>"]}}})");
  model.side_files["tokenizer.json"] = tokenizer.dump();
}

/// Each capital letter is one token. BOS is shown as ^.
std::string spelt(const Tensor& tokens) {
  std::string letters;
  const Tensor whole = tokens.contiguous();
  for (const int64_t token : elements<int64_t>(whole)) letters += token == kBos ? '^' : static_cast<char>(token);
  return letters;
}

class Protocols : public testing::Test {
 protected:
  /// With | before the first scored token.
  std::vector<std::string> cut(const std::string& text, TextOptions options) const {
    options.file = bench_.text();
    write_file(options.file, text);
    std::vector<std::string> windows;
    for (const Window& window : text_windows(model_, options))
      windows.push_back(spelt(window.input()).insert(window.first_scored, "|"));
    return windows;
  }

  const Workbench bench_{tiny_config_with({{"max_position_embeddings", 4096}})};
  Model model_ = open_model(bench_.model());
};

TEST_F(Protocols, DefaultScoresTheTextAsItIsWithItsTail) {
  EXPECT_THAT(cut("ABCD\n\nGHIJ", {.window = 4}), ElementsAre("A|BCD", "\n|\nGH", "I|J"));
  EXPECT_THAT(cut("ABCDEFGHI", {.window = 4, .stride = 2}), ElementsAre("A|BCD", "CD|EF", "EF|GH", "GH|I"));
  EXPECT_THAT(cut("ABCDEFGHI", {.window = 4, .max_tokens = 6}), ElementsAre("A|BCD", "E|F"));
  add_bos(model_);
  EXPECT_THAT(cut("ABCDEFG", {.window = 4}), ElementsAre("^|ABC", "^|DEF", "^|G"));
  EXPECT_THAT(cut("ABCDEFG", {.window = 4, .stride = 2}), ElementsAre("^|ABC", "^C|DE", "^E|FG"));
}

TEST_F(Protocols, GptqJoinsRowsByBlankLinesAndDropsTheTail) {
  EXPECT_THAT(cut("AB\n \nCDEFG\n", {.protocol = "gptq", .window = 5}), ElementsAre("A|B\n\n\n", "\n|\nCDE"));
  add_bos(model_);
  EXPECT_THAT(cut("ABCDEFGH", {.protocol = "gptq", .window = 4}), ElementsAre("^|ABC", "D|EFG"));
}

TEST_F(Protocols, StudyOverlapsByHalfAndScoresEachTokenOnce) {
  EXPECT_THAT(cut("AB\n \nCDEF", {.protocol = "study", .window = 4}), ElementsAre("A|B\n\n", "\n\n|\nC", "\nC|DE"));
  size_t scored = 0;
  for (const std::string& window : cut(std::string(20000, 'A'), {.protocol = "study"}))
    scored += window.size() - window.find('|') - 1;
  EXPECT_EQ(scored, 11775);  // as published
}

TEST_F(Protocols, LlamaCppScoresSecondHalvesAndOverwritesFirstTokens) {
  EXPECT_THAT(cut("ABCDEFGHIJKLMNOPQ\n", {.protocol = "llama.cpp", .window = 6}), ElementsAre("ABCD|EF", "GHIJ|KL"));
  add_bos(model_);
  EXPECT_THAT(cut("ABCDEFGHIJKL", {.protocol = "llama.cpp", .window = 6}), ElementsAre("^ABC|DE", "^GHI|JK"));
}

TEST_F(Protocols, ShortStridesShareOneCopyOfTheText) {
  add_bos(model_);
  EXPECT_THAT(cut("ABCDEFGH", {.window = 6, .stride = 1}), ElementsAre("^|ABCDE", "^BCDE|F", "^CDEF|G", "^DEFG|H"));
  const std::vector<Window> windows = text_windows(model_, {.file = bench_.text(), .window = 6, .stride = 1});
  EXPECT_TRUE(windows.front().tokens.is_alias_of(windows.back().tokens));
}

TEST_F(Protocols, ReadNoFurtherThanTheyScore) {
  for (const char* protocol : {"default", "gptq", "study", "llama.cpp"}) {
    const std::string text = std::string(1 << 20, 'A') + "\xFF";
    EXPECT_EQ(cut(text, {.protocol = protocol, .window = 4, .max_tokens = 4}).size(), 1) << protocol;
  }
}

TEST_F(Protocols, GptqJoinsRowsAcrossBlocksOfTheFile) {
  std::mt19937 random(1);
  std::string text;
  std::string expected;
  for (int row = 0; row < 3000; ++row) {
    const std::string line = std::string(random() % 80, '\t') + std::string(random() % 2, 'A') + "\n";
    text += line;
    expected += (row > 0 ? "\n\n" : "") + (line.ends_with("A\n") ? line : "");
  }
  std::string found;
  for (const std::string& window : cut(text, {.protocol = "gptq", .window = 100})) found += window;
  std::erase(found, '|');
  EXPECT_TRUE(found == expected.substr(0, expected.size() / 100 * 100));
}

// The added token takes all the spaces before it, however far back they start.
TEST_F(Protocols, LeadingTokensAreThoseOfTheWholeText) {
  Json description = Json::parse(model_.side_files.at("tokenizer.json"));
  description["added_tokens"][0]["lstrip"] = true;
  const Tokenizer tokenizer(description);
  const std::vector<std::string> atoms{"the", " ", "e", "\n", "é", "12", "<|endoftext|>", "<|endof"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 12; ++trial) {
    std::string text = trial % 4 == 0 ? "a" + std::string(200'000, ' ') + "<|endoftext|>" : "";
    while (text.size() < 300'000) text += atoms[random() % atoms.size()];
    std::vector<Token> expected = tokenizer.encode(text);
    const size_t count = 2 + (random() % 40'000);
    expected.resize(std::min(count, expected.size()));
    LeadingTokens leading(tokenizer, count, SpecialTokens::kParsed);
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view piece = rest.substr(0, character_start(rest, 4 + (random() % 5000)));
      rest = leading.add(piece) ? rest.substr(piece.size()) : "";
    }
    EXPECT_TRUE(leading.take_for(model_) == expected) << trial;
  }
}

Tensor spread_in_pieces(const Model& model, std::string_view text, size_t whole_bytes, std::optional<uint64_t> seed) {
  SpreadText spread(10, 24, whole_bytes);
  for (size_t start = 0; start < text.size(); start += 777) spread.add(text.substr(start, 777));
  return spread.windows(model, seed);
}

TEST_F(Protocols, CalibrationCoversALongTextEvenlyFromExcerpts) {
  std::string text;
  for (int number = 10'000; number < 40'000; ++number) text += fmt::format("É{}", number);
  const std::vector<Token> tokens = tokenizer_of(model_).encode(text);
  for (const std::optional<uint64_t> seed : {std::optional<uint64_t>(), {1}, {2}}) {
    EXPECT_TRUE(spread_in_pieces(model_, text, text.size(), seed).equal(spread_windows(tokens, {}, 10, 24, seed)));
    const Tensor windows = spread_in_pieces(model_, text, 1000, seed);
    ASSERT_EQ(windows.sizes(), at::IntArrayRef({10, 24}));
    for (int index = 0; index < 10; ++index) {
      const size_t place = text.find(spelt(windows[index]));
      EXPECT_NEAR(10.0 * place / text.size(), index + (seed ? 0.5 : 0), seed ? 1 : 0.5);
    }
  }
  EXPECT_FALSE(spread_in_pieces(model_, text, 1000, 1).equal(spread_in_pieces(model_, text, 1000, 2)));
}

TEST_F(Protocols, RefuseWhatCannotBeScored) {
  EXPECT_THAT([&] { cut("A", {}); }, refuses("too few"));
  EXPECT_THAT([&] { cut("ABCDEF", {.protocol = "gptq"}); }, refuses("needs 2048"));
  EXPECT_THAT([&] { cut("ABCDEF", {.protocol = "llamacpp"}); }, refuses("did you mean 'llama.cpp'"));
  EXPECT_THAT([&] { cut("ABCDEF", {.window = 4097}); }, refuses("limit of 4096"));
  EXPECT_THAT([&] { cut("ABCDEF", {.window = 4, .stride = 5}); }, refuses("stride"));
}

TEST(CalibrationWindows, SpreadEvenlyFromTheStartUnlessASeedMovesThem) {
  const std::string letters = "ABCDEFGHIJKLMNOPQRSTUVWX";
  const std::vector<Token> text(letters.begin(), letters.end());
  EXPECT_EQ(spelt(spread_windows(text, {}, 3, 3, {})), "ABCIJKQRS");
  EXPECT_EQ(spelt(spread_windows(text, kBos, 2, 3, {})), "^AB^MN");
  EXPECT_EQ(spelt(spread_windows(text, {}, 5, 100, {})), letters);
  EXPECT_NE(spelt(spread_windows(text, {}, 3, 3, 1)), spelt(spread_windows(text, {}, 3, 3, 2)));
}

/// [scored tokens, vocabulary] in fp64.
Tensor plain_log_probabilities(const Model& model, const std::vector<Window>& windows) {
  std::vector<Tensor> rows;
  rows.reserve(windows.size());
  for (const Window& window : windows)
    rows.push_back(all_logits(model, window.tokens.unsqueeze(0))[0].slice(0, window.first_scored - 1, -1));
  return at::cat(rows).to(at::kDouble).log_softmax(1);
}

/// For the windows of the test below, which are few enough for the error to have its floor.
void expect_mean_of(const Tensor& values, const Estimate& estimate, double tolerance = 3e-5) {
  const auto count = static_cast<double>(values.numel());
  double variance = 0;
  for (const Tensor& window : values.split_with_sizes({249, 249, 249, 249, 249, 37, 1})) {
    const auto share = static_cast<double>(window.numel()) / count;
    variance += std::pow(share * to_number(window.mean() - values.mean()), 2) / (1 - share);
  }
  EXPECT_NEAR(estimate.value, to_number(values.mean()), tolerance);
  EXPECT_NEAR(estimate.error, std::max(std::sqrt(variance), to_number(values.std()) / std::sqrt(count)), 1e-5);
}

Estimate logarithm(const Estimate& estimate) { return {std::log(estimate.value), estimate.error / estimate.value}; }

// The vocabulary takes three slices of the head, and the tokens two chunks. Gemma 2 caps its logits.
TEST(Score, AgreesWithAPlainSoftmax) {
  for (const std::string family : {"llama", "gemma2"}) {
    const Json config = tiny_config_with({{"vocab_size", 2100}}, family);
    const Workbench original(config);
    allow_fixed_point(family == "llama");
    const Workbench changed(config);
    changed.alter("down_proj", [](const Tensor& weights) { weights.add_(Random(3).normal(weights.sizes()), 0.03); });
    const Model reference = open_model(original.model());
    const Model model = open_model(changed.model());
    std::vector<Window> windows;
    std::vector<Tensor> targets;
    Random random(4);
    for (const int64_t length : {250, 250, 250, 250, 250, 77, 2}) {
      windows.push_back({(random.uniform({length}) * 2100).to(at::kLong), length == 77 ? 40 : 1});
      targets.push_back(windows.back().tokens.slice(0, windows.back().first_scored).unsqueeze(1));
    }
    const Tensor ours = plain_log_probabilities(model, windows);
    const Tensor theirs = plain_log_probabilities(reference, windows);
    const auto losses = [&](const Tensor& logs) { return -logs.gather(1, at::cat(targets)); };

    expect_mean_of(losses(ours), logarithm(score(model, nullptr, windows, at::kCPU).perplexity));
    const Evaluation evaluation = score(model, &reference, windows, at::kCPU);
    EXPECT_EQ(evaluation.tokens, (5 * 249) + 37 + 1);
    expect_mean_of(losses(ours), logarithm(evaluation.perplexity));
    expect_mean_of(losses(theirs), logarithm(evaluation.comparison->reference_perplexity));
    expect_mean_of(losses(ours) - losses(theirs), logarithm(evaluation.comparison->perplexity_ratio));
    expect_mean_of((theirs.exp() * (theirs - ours)).sum(1), evaluation.comparison->kl);
    expect_mean_of((ours.argmax(1) == theirs.argmax(1)).to(at::kDouble), evaluation.comparison->same_top,
                   /*tolerance=*/2e-3);
  }
}

/// [scored tokens] in fp64.
Tensor plain_losses(const Model& model, const std::vector<Window>& windows) {
  std::vector<Tensor> targets;
  targets.reserve(windows.size());
  for (const Window& window : windows) targets.push_back(window.tokens.slice(0, window.first_scored).unsqueeze(1));
  return -plain_log_probabilities(model, windows).gather(1, at::cat(targets)).flatten();
}

// Each window repeats one token, so its losses move together.
TEST(Score, TakesErrorsOverWindows) {
  const Workbench bench;
  const Model model = open_model(bench.model());
  const auto error = [&](const std::vector<Window>& some) {
    return logarithm(score(model, nullptr, some, at::kCPU).perplexity).error;
  };
  const std::vector<Window> windows = whole_windows(at::arange(12, at::kLong).unsqueeze(1).repeat({1, 40}));
  EXPECT_NEAR(error(windows), to_number(plain_losses(model, windows).view({12, 39}).mean(1).std()) / std::sqrt(12),
              1e-4);

  const std::vector<Window> one{{at::arange(41, at::kLong)}};
  EXPECT_NEAR(error(one), to_number(plain_losses(model, one).view({8, 5}).mean(1).std()), 1e-4);
  EXPECT_NEAR(error({one[0], one[0]}), to_number(plain_losses(model, one).repeat({2}).std()) / std::sqrt(80), 1e-4);
  EXPECT_GT(error({{at::arange(2, at::kLong)}}), 1);
}

TEST(Score, TakesOverlappingWindowsTogether) {
  const Workbench bench;
  const Model model = open_model(bench.model());
  std::string text;
  for (char letter = 'A'; letter < 'K'; ++letter) text += std::string(16, letter);
  write_file(bench.text(), text);
  const std::vector<Window> windows = text_windows(model, {.file = bench.text(), .window = 16, .stride = 1});
  const Tensor losses = plain_losses(model, windows);
  const Tensor stretches = at::cat({losses.mean().view({1}), losses}).view({10, 16}).mean(1);
  const double error = logarithm(score(model, nullptr, windows, at::kCPU).perplexity).error;
  EXPECT_NEAR(error / (to_number(stretches.std()) / std::sqrt(10)), 1, 0.02);
}

TEST(CalibrationWindows, ComeFromSeveralFilesAsFromOne) {
  const Workbench bench;
  const Model model = open_model(bench.model());
  write_file(bench / "a.txt", "ABCDEF");
  write_file(bench / "b.jsonl", R"({"body": "GHIJ"})");
  const CalibrationOptions options{
      .file = bench / "a.txt", .field = "body", .samples = 3, .length = 4, .more_files = {bench / "b.jsonl"}};
  EXPECT_EQ(spelt(plan_calibration(model, options, load_recipe("default", {})).given), "ABCDEF\n\nGHIJ");
  EXPECT_THAT([] { check_texts({.calibration = {.file = "-", .more_files = {"-"}}}, 1); }, refuses("only one"));
}

TEST(Score, LeavesOutThePaddingThatOneModelLacks) {
  const Workbench padded(tiny_config_with({{"vocab_size", 290}}));
  const Workbench trimmed;
  TensorMap tensors = SafetensorsReader(padded / "model/model.safetensors").read_all();
  for (auto& [name, tensor] : tensors) tensor = tensor.slice(0, 0, tensor.size(0) == 290 ? 288 : tensor.size(0));
  save_tensors(trimmed / "model/model.safetensors", tensors);
  for (const auto& [model, reference] : {std::pair(&trimmed, &padded), {&padded, &trimmed}}) {
    const Evaluation evaluation = evaluate({.model = model->model(),
                                            .reference = reference->model(),
                                            .text = {.file = padded.text(), .max_tokens = 32},
                                            .runtime = {.threads = 1}});
    EXPECT_NEAR(evaluation.comparison->kl.value, 0, 1e-6);
  }
}

TEST(Score, RefusesAnotherVocabularyAndNamesANaN) {
  const Workbench bench;
  const Workbench other(tiny_config_with({{"vocab_size", 300}}));
  EvaluateOptions options{.model = bench.model(),
                          .reference = other.model(),
                          .text = {.file = bench.text(), .max_tokens = 32},
                          .runtime = {.threads = 1}};
  EXPECT_THAT([&] { evaluate(options); }, refuses("288 tokens"));
  options.reference.clear();
  bench.alter("layers.1.mlp.up_proj", [](const Tensor& weights) { weights[3][4].fill_(std::nan("")); });
  EXPECT_THAT([&] { evaluate(options); }, refuses("model.layers.1.mlp.up_proj.weight"));
}

// Each token must be where its seeded draw falls in the distribution that a pass without a cache gives.
TEST(Sampler, DrawsFromTheFullForwardPass) {
  for (const std::string& family : tiny_families()) {
    const Workbench bench(tiny_config(family));
    const Model model = open_model(bench.model());
    const Tensor tokens =
        sample_text(model, tokenizer_of(model), {.sequences = 3, .length = 20, .seed = 5, .plan = {.batch = 2}});
    const Tensor draws = Random(5).uniform(tokens.sizes()).slice(1, 0, -1).unsqueeze(2);
    const Tensor chances = all_logits(model, tokens).slice(1, 0, -1).softmax(2);
    const Tensor drawn = tokens.slice(1, 1).unsqueeze(2);
    const Tensor upper = chances.cumsum(2).gather(2, drawn);
    EXPECT_LT(to_number((draws - upper).max()), 1e-5) << family;
    EXPECT_LT(to_number((upper - chances.gather(2, drawn) - draws).max()), 1e-5) << family;
  }
}

TEST(Sampler, NarrowsItsWeightsToFitAndThenAsksForText) {
  const Workbench bench;
  const Model model = open_model(bench.model());
  const SamplingPlan roomy = plan_sampling(model, 1, 16, 1 << 30, at::kCPU);
  const SamplingPlan stored = plan_sampling(model, 1, 16, roomy.bytes - 1, at::kCPU);
  const SamplingPlan narrow = plan_sampling(model, 1, 16, stored.bytes - 1, at::kCPU);
  EXPECT_EQ(narrow.precision, Precision::kByte);
  EXPECT_THAT([&] { plan_sampling(model, 1, 16, narrow.bytes - 1, at::kCPU); }, refuses("--calibration"));
  const auto sample = [&](const SamplingPlan& plan) {
    return sample_text(model, tokenizer_of(model), {.sequences = 16, .length = 2, .plan = plan});
  };
  EXPECT_TRUE(sample(stored).equal(sample(roomy)));
  EXPECT_LT(to_number((sample(narrow) - sample(roomy)).abs().max()), 4);
}

}  // namespace
}  // namespace chmc::test
