#pragma once

#include <optional>
#include <vector>

#include "base/tensor.h"
#include "chmc/evaluate.h"
#include "model/model.h"

namespace chmc {

/// Tokens that a model reads at once. Those from `first_scored` on are predicted and scored.
struct Window {
  Tensor tokens;  // [length] int64
  int64_t first_scored = 1;
  /// Read in place of the first token. Windows that overlap by more than half are all views of one text, so a BOS
  /// cannot be written into them.
  std::optional<int64_t> opener;
  /// Scored within a window's length of the one before, so that the two are no independent draws.
  bool joins_previous = false;

  /// The tokens with the opener.
  Tensor input() const;
};

/// Reads the text, and cuts it as its protocol says, with this model's tokenizer and context length.
/// The text need not have the options' field if another of the job's has.
std::vector<Window> text_windows(const Model& model, const TextOptions& options, bool field_fits_another = false);

/// Each row of [sequences, length], scored whole.
std::vector<Window> whole_windows(const Tensor& sequences);

}  // namespace chmc
