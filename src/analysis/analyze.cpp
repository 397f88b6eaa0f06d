#include "chmc/analyze.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>

#include "analysis/walk.h"
#include "base/check.h"
#include "base/runtime.h"
#include "base/suggest.h"
#include "format/open.h"
#include "model/tokens.h"
#include "pipeline/destination.h"
#include "pipeline/output_name.h"
#include "pipeline/output_place.h"
#include "scoring/windows.h"

namespace chmc {
namespace {

constexpr int64_t kLeastTokens = 16;
constexpr int64_t kMostTokens = 65536;
constexpr int64_t kLongestSequence = 2048;

struct Choice {
  std::vector<Instrument> chosen;
  std::vector<std::string> skipped;  // for lack of a compressed model
};

Choice choose_instruments(const AnalyzeOptions& options) {
  std::vector<std::string> known;
  for (const Instrument& instrument : all_instruments()) known.emplace_back(instrument.name);
  const std::vector<std::string>& named = options.instruments;
  for (const std::string& name : named) {
    if (std::ranges::count(known, name) == 0) refuse_unknown("instrument", name, known);
  }
  Choice choice;
  for (const Instrument& instrument : all_instruments()) {
    if (!named.empty() && std::ranges::count(named, instrument.name) == 0) continue;
    if (!instrument.needs_compressed || !options.compressed.empty()) {
      choice.chosen.push_back(instrument);
    } else if (named.empty()) {
      choice.skipped.emplace_back(instrument.name);
    } else {
      refuse("the instrument {} needs --compressed", instrument.name);
    }
  }
  return choice;
}

std::map<std::string, std::vector<int64_t>> block_shapes(const Model& model) {
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const TensorSpec& spec : model.architecture.tensors()) {
    if (spec.block >= 0) shapes[spec.name] = spec.shape;
  }
  return shapes;
}

void check_same_blocks(const Model& compressed, const Model& original) {
  const auto ours = block_shapes(compressed);
  const auto theirs = block_shapes(original);
  if (ours == theirs) return;
  const auto [one, other] = std::ranges::mismatch(ours, theirs);
  const bool in_ours = other == theirs.end() || (one != ours.end() && *one < *other);
  refuse("{} is not a compressed copy of {}: they differ in the shape or presence of {}", compressed.name,
         original.name, (in_ours ? one : other)->first);
}

/// The start of the text, in the fewest sequences of one length that both models can read.
Tensor read_tokens(const Subject& subject, const AnalyzeOptions& options) {
  const Architecture& other = (subject.compressed ? *subject.compressed : subject.model).architecture;
  Model common = subject.model;
  common.architecture.vocabulary = std::min(common.architecture.vocabulary, other.vocabulary);
  const int64_t longest = std::min({kLongestSequence, common.architecture.max_positions, other.max_positions});
  const int64_t count = ceil_divide(options.tokens, longest);
  const int64_t length = options.tokens / count;
  const TextOptions text{.file = options.text, .field = options.field, .window = length, .max_tokens = count * length};
  std::vector<Tensor> sequences;
  for (const Window& window : text_windows(common, text)) {
    const bool fits = sequences.empty() || window.tokens.size(0) == length;
    if (fits && std::ssize(sequences) < count) sequences.push_back(window.tokens);
  }
  Tensor tokens = at::stack(sequences);
  if (tokens.numel() < kLeastTokens)
    refuse("the text has {} tokens, and an analysis needs {}", tokens.numel(), kLeastTokens);
  if (tokens.numel() < count * length) spdlog::warn("the text is short: {} tokens are analysed", tokens.numel());
  return tokens;
}

FileDestination destination_of(const Subject& subject, const AnalyzeOptions& options) {
  std::vector<fs::path> inputs = paths_of(subject.model, options.model);
  if (subject.compressed)
    std::ranges::copy(paths_of(*subject.compressed, options.compressed), std::back_inserter(inputs));
  inputs.emplace_back(options.text);
  return {options.output, options.force, inputs};
}

std::string public_text_name(const std::string& text) {
  if (text.empty()) return "WikiText-2's test split";
  return text == "-" ? "standard input" : located(text).filename().string();
}

Page opening_page(const Subject& subject, const AnalyzeOptions& options) {
  Page page("Analysis of " + subject.model.name);
  if (subject.compressed) page.sentence(fmt::format("The compressed model is {}.", subject.compressed->name));
  if (subject.tokens.defined()) {
    page.sentence(fmt::format("Measured on {} tokens from the start of {}, in sequences of {}.", subject.tokens.numel(),
                              public_text_name(options.text), subject.tokens.size(1)));
  }
  page.sentence(
      "d90 is the fewest principal axes that hold 90% of the energy. The effective rank is the exponential of the "
      "entropy of the axes' shares.");
  return page;
}

}  // namespace

Analysis analyze(const AnalyzeOptions& options) {
  const auto [chosen, skipped] = choose_instruments(options);
  if (options.tokens < kLeastTokens || options.tokens > kMostTokens) {
    refuse("--tokens must be from {} to {}, not {}", kLeastTokens, kMostTokens, options.tokens);
  }
  const FileDestination before_any_download(options.output, options.force,
                                            {options.model, options.compressed, options.text});
  check_page_name(options.output);
  const at::Device device = start_runtime(options.runtime);
  Subject subject{.model = open_model(options.model), .device = device};
  if (!options.compressed.empty()) {
    subject.compressed = open_model(options.compressed);
    check_same_blocks(*subject.compressed, subject.model);
    check_same_vocabulary(*subject.compressed, subject.model);
  }
  const FileDestination destination = destination_of(subject, options);
  if (std::ranges::any_of(chosen, &Instrument::reads_text)) subject.tokens = read_tokens(subject, options);

  Page page = opening_page(subject, options);
  if (!skipped.empty()) {
    const std::string note = fmt::format("{} need --compressed, and are skipped", fmt::join(skipped, ", "));
    spdlog::info("{}", note);
    page.sentence(note + ".");
  }
  Json results = walk_blocks(subject, chosen);
  Analysis analysis{.output = options.output};
  for (const Instrument& instrument : chosen) {
    Json& result = results[instrument.name];
    if (instrument.of_subject != nullptr) result = instrument.of_subject(subject);
    analysis.findings.push_back({.instrument = instrument.name, .sentence = instrument.show(page, result)});
  }
  destination.write(page.html());
  results.update({{"output", analysis.output},
                  {"skipped", skipped},
                  {"tokens", subject.tokens.defined() ? subject.tokens.numel() : 0}});
  analysis.json = json_line(results);
  return analysis;
}

}  // namespace chmc
