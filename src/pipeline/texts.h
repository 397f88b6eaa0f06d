#pragma once
// The user's texts, as a quantization reads them.

#include <vector>

#include "base/files.h"
#include "chmc/quantize.h"
#include "plan/recipe.h"
#include "scoring/windows.h"

namespace chmc {

/// The calibration windows, before any are sampled.
struct CalibrationPlan {
  Tensor given;  // [windows, length]; no rows without a text
  int64_t sampled = 0;
  Tensor held_out;  // the probe's tokens, from the same text; undefined without one

  int64_t length() const { return given.size(1); }
  int64_t windows() const { return given.size(0) + sampled; }
  int64_t tokens() const { return windows() * length(); }

  /// A few long samples would cover few subjects, so each sampled window is joined from this many texts.
  int64_t pieces() const;
  int64_t piece_length() const { return ceil_divide(length(), pieces()); }
};

CalibrationPlan plan_calibration(const Model& model, const CalibrationOptions& options, const Recipe& recipe);

/// Refuses to read standard input twice or on several workers, and a field that fits none of the texts.
/// It comes before plan_calibration().
void check_texts(const QuantizeOptions& options, int workers);

/// The start of options.report_text, for the closing report.
std::vector<Window> report_text_windows(const Model& model, const QuantizeOptions& options);

/// Those that the options name.
std::vector<fs::path> text_paths(const QuantizeOptions& options);

}  // namespace chmc
