#include "chmc/analyze.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <map>

#include "analysis/losses.h"
#include "analysis/sections.h"
#include "analysis/walk.h"
#include "base/check.h"
#include "base/runtime.h"
#include "base/suggest.h"
#include "format/open.h"
#include "model/tokens.h"
#include "pipeline/destination.h"
#include "scoring/windows.h"

namespace chmc {
namespace {

constexpr int64_t kLeastTokens = 16;
constexpr int64_t kMostTokens = 65536;
constexpr int64_t kLongestSequence = 2048;

struct Instrument {
  const char* name;
  std::string (*show)(Page&, const Json&);
  bool needs_compressed = false;
};

constexpr std::array<Instrument, 7> kInstruments{{
    {.name = "cone", .show = show_cone},
    {.name = "weight_spectrum", .show = show_weight_spectrum},
    {.name = "block_drift", .show = show_block_drift, .needs_compressed = true},
    {.name = "layer_drift", .show = show_layer_drift, .needs_compressed = true},
    {.name = "accumulation", .show = show_accumulation, .needs_compressed = true},
    {.name = "topology", .show = show_topology},
    {.name = "kv_cache", .show = show_kv_cache},
}};

struct Choice {
  std::set<std::string> chosen;
  std::vector<std::string> skipped;  // for lack of a compressed model
};

Choice choose_instruments(const AnalyzeOptions& options) {
  std::vector<std::string> known(kInstruments.size());
  std::ranges::transform(kInstruments, known.begin(), &Instrument::name);
  Choice choice;
  for (const std::string& name : options.instruments.empty() ? known : options.instruments) {
    const auto place = std::ranges::find(known, name);
    if (place == known.end()) refuse_unknown("instrument", name, known);
    if (!kInstruments.at(place - known.begin()).needs_compressed || !options.compressed.empty()) {
      choice.chosen.insert(name);
    } else if (options.instruments.empty()) {
      choice.skipped.push_back(name);
    } else {
      refuse("the instrument {} needs --compressed", name);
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
  int64_t longest = std::min(kLongestSequence, subject.model.architecture.max_positions);
  if (subject.compressed) longest = std::min(longest, subject.compressed->architecture.max_positions);
  const int64_t count = ceil_divide(options.tokens, longest);
  const int64_t length = options.tokens / count;
  const TextOptions text{.file = options.text, .field = options.field, .window = length, .max_tokens = count * length};
  std::vector<Tensor> sequences;
  for (const Window& window : text_windows(subject.model, text)) {
    const bool fits = sequences.empty() || window.tokens.size(0) == length;
    if (fits && std::ssize(sequences) < count) sequences.push_back(window.tokens);
  }
  Tensor tokens = at::stack(sequences);
  if (tokens.numel() < kLeastTokens)
    refuse("the text has {} tokens, and an analysis needs {}", tokens.numel(), kLeastTokens);
  if (tokens.numel() < count * length) spdlog::warn("the text is short: {} tokens are analysed", tokens.numel());
  return tokens;
}

Destination destination_of(const Subject& subject, const AnalyzeOptions& options) {
  if (fs::is_directory(options.output)) refuse("{} is a folder; name a file such as report.html", options.output);
  std::vector<fs::path> inputs = paths_of(subject.model, options.model);
  if (subject.compressed)
    std::ranges::copy(paths_of(*subject.compressed, options.compressed), std::back_inserter(inputs));
  inputs.emplace_back(options.text);
  return {options.output, options.force, inputs};
}

Json measure(const Subject& subject) {
  Json results = walk_blocks(subject);
  if (subject.compressed && subject.wants("accumulation")) {
    results["accumulation"] = measure_accumulation(subject, *subject.compressed);
  }
  if (subject.wants("kv_cache")) results["kv_cache"] = measure_kv_cache(subject);
  return results;
}

Page opening_page(const Subject& subject, const AnalyzeOptions& options) {
  Page page("Analysis of " + subject.model.name);
  if (subject.compressed) page.sentence(fmt::format("The compressed model is {}.", subject.compressed->name));
  if (subject.tokens.defined()) {
    const std::string file = options.text == "-" ? "standard input" : fs::path(options.text).filename().string();
    page.sentence(fmt::format("Measured on {} tokens from the start of {}, in sequences of {}.", subject.tokens.numel(),
                              file.empty() ? "WikiText-2's test split" : file, subject.tokens.size(1)));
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
  const at::Device device = start_runtime(options.runtime);
  Subject subject{.model = open_model(options.model), .instruments = chosen, .device = device};
  if (!options.compressed.empty()) {
    subject.compressed = open_model(options.compressed);
    check_same_blocks(*subject.compressed, subject.model);
    check_same_vocabulary(*subject.compressed, subject.model);
  }
  const Destination destination = destination_of(subject, options);
  if (chosen != std::set<std::string>{"weight_spectrum"}) subject.tokens = read_tokens(subject, options);

  Page page = opening_page(subject, options);
  if (!skipped.empty()) {
    const std::string note = fmt::format("{} need --compressed, and are skipped", fmt::join(skipped, ", "));
    spdlog::info("{}", note);
    page.sentence(note + ".");
  }
  Json results = measure(subject);
  Analysis analysis{.output = destination.path().string()};
  for (const Instrument& instrument : kInstruments) {
    if (!subject.wants(instrument.name)) continue;
    analysis.findings.push_back(
        {.instrument = instrument.name, .sentence = instrument.show(page, results[instrument.name])});
  }
  destination.write(page.html());
  results.update({{"output", analysis.output},
                  {"skipped", skipped},
                  {"tokens", subject.tokens.defined() ? subject.tokens.numel() : 0}});
  analysis.json = json_line(results);
  return analysis;
}

}  // namespace chmc
