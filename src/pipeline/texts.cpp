#include "pipeline/texts.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "calibration/probe.h"
#include "calibration/spread.h"
#include "model/tokens.h"
#include "text/corpus.h"
#include "text/text_input.h"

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

std::vector<std::string> calibration_paths(const CalibrationOptions& options) {
  std::vector<std::string> paths = options.more_files;
  if (!options.file.empty()) paths.insert(paths.begin(), options.file);
  return paths;
}

std::vector<std::string> all_text_paths(const QuantizeOptions& options) {
  std::vector<std::string> paths = calibration_paths(options.calibration);
  if (!options.report_text.empty()) paths.push_back(options.report_text);
  return paths;
}

bool has_pipe(const std::vector<std::string>& paths) { return std::ranges::any_of(paths, is_read_once); }

void read_given(const Model& model, const CalibrationOptions& options, int64_t count, CalibrationPlan& plan) {
  const std::vector<std::string> paths = calibration_paths(options);
  SpreadText text(count, plan.length());
  // The field has been checked against all of the job's texts, except those that can be read only once.
  stream_corpus({.paths = paths, .field = options.field, .field_fits_another = !has_pipe(paths)}, model.side_files,
                [&](std::string_view piece) {
                  text.add(piece);
                  return true;
                });
  plan.given = text.windows(model, options.data_seed);
  if (plan.given.size(0) == 0)
    refuse("the calibration text {} is too short; it needs at least 2 tokens", paths.front());
  plan.held_out = text.held_out(model, plan.given, kProbeSequences, std::min(kProbeLength, plan.length()));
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
  if (calibration_paths(options).empty()) {
    tokenizer_of(model);  // Sampling needs one, and would find that out only after the download.
    plan.sampled += count;
  } else {
    read_given(model, options, count, plan);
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

void check_texts(const QuantizeOptions& options, int workers) {
  const std::vector<std::string> texts = all_text_paths(options);
  if (std::ranges::count(texts, "-") > 1) refuse("standard input can serve only one text");
  if (workers > 1 && std::ranges::count(calibration_paths(options.calibration), "-") > 0) {
    refuse("standard input reaches only one worker; give --calibration a file");
  }
  const std::string& field = options.calibration.field;
  if (field.empty()) return;
  if (texts.empty()) refuse("--field {} names a field of a text, and there is none; give --calibration", field);
  check_field(texts, field);
}

std::vector<Window> report_text_windows(const Model& model, const QuantizeOptions& options) {
  const std::string& field = options.calibration.field;
  const bool field_fits =
      field.empty() || has_pipe(calibration_paths(options.calibration)) || check_field(all_text_paths(options), field);
  return text_windows(model, {.file = options.report_text, .field = field, .max_tokens = kMostReportTokens},
                      field_fits);
}

std::vector<fs::path> text_paths(const QuantizeOptions& options) {
  const std::vector<std::string> paths = all_text_paths(options);
  return {paths.begin(), paths.end()};
}

}  // namespace chmc
