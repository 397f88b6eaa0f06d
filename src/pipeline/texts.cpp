#include "pipeline/texts.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "calibration/spread.h"
#include "model/tokens.h"
#include "text/corpus.h"

namespace chmc {
namespace {

constexpr int64_t kMostReportTokens = 16384;
constexpr int64_t kLeastDefaultTokens = 16384;
constexpr int64_t kTokensPerInput = 8;
constexpr int64_t kMostTokens = int64_t{1} << 27;

/// Tokens for each to reach the widest layer, times its width.
int64_t widest_input(const Architecture& architecture) {
  int64_t widest = architecture.hidden;
  for (const SublayerSpec& sublayer : architecture.sublayers) {
    const int64_t dilution =
        sublayer.router ? ceil_divide(std::ssize(sublayer.outputs), architecture.experts_per_token) : 1;
    widest = std::max(widest, sublayer.outputs[0].weight.columns() * dilution);
  }
  return widest;
}

}  // namespace

int64_t CalibrationPlan::pieces() const {
  constexpr int64_t kLeastTexts = 512;
  constexpr int64_t kShortestText = 128;
  return std::max<int64_t>(1, std::min(ceil_divide(kLeastTexts, sampled), length() / kShortestText));
}

CalibrationPlan plan_calibration(const Model& model, const CalibrationOptions& options, const Recipe& recipe) {
  const int64_t limit = model.architecture.max_positions;
  const int64_t length = options.length.value_or(std::min(recipe.length, limit));
  if (length < 2 || length > limit) refuse("--length must be from 2 to the model's limit of {} tokens", limit);
  const int64_t widest = widest_input(model.architecture);
  const int64_t tokens = recipe.tokens > 0 ? recipe.tokens : std::max(kLeastDefaultTokens, kTokensPerInput * widest);
  const int64_t count = options.samples.value_or(ceil_divide(tokens, length));
  const double extra = std::ceil(recipe.extra_samples * static_cast<double>(count));
  if (count < 1 || (static_cast<double>(count) + extra) * static_cast<double>(length) > kMostTokens) {
    refuse("calibration takes from one window to {} tokens", kMostTokens);
  }
  CalibrationPlan plan{.given = at::empty({0, length}, at::kLong), .sampled = static_cast<int64_t>(extra)};
  const Tokenizer tokenizer = tokenizer_of(model);
  if (options.file.empty()) {
    plan.sampled += count;
  } else {
    const std::vector<Token> text =
        encode_for(model, tokenizer, read_corpus(options.file, options.field, model.side_files));
    if (text.size() < 2)
      refuse("the calibration text {} has {} tokens; it needs at least 2", options.file, text.size());
    plan.given = spread_windows(text, tokenizer.bos(), count, length, options.data_seed);
    if (plan.given.numel() < count * length) {
      spdlog::warn("the calibration text fills only {} of the {} tokens asked for", plan.given.numel(), count * length);
    }
  }
  if (plan.tokens() < widest) {
    spdlog::warn("{} calibration tokens are fewer than the widest layer's {} inputs; expect a larger loss",
                 plan.tokens(), widest);
  }
  return plan;
}

void check_standard_input(const QuantizeOptions& options, int workers) {
  if (options.calibration.file != "-") return;
  if (options.report_text == "-") refuse("standard input can serve only one text");
  if (workers > 1) refuse("standard input reaches only one worker; give --calibration a file");
}

std::vector<Window> report_text_windows(const Model& model, const QuantizeOptions& options) {
  return text_windows(
      model, {.file = options.report_text, .field = options.calibration.field, .max_tokens = kMostReportTokens});
}

std::vector<fs::path> text_paths(const QuantizeOptions& options) {
  return {options.calibration.file, options.report_text};
}

}  // namespace chmc
