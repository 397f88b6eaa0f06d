#pragma once

#include <vector>

#include "base/tensor.h"
#include "chmc/evaluate.h"
#include "model/model.h"

namespace chmc {

/// Tokens that a model reads at once. Those from `first_scored` on are predicted and scored.
struct Window {
  Tensor tokens;  // [length] int64
  int64_t first_scored = 1;
};

/// Reads the text, and cuts it as its protocol says, with this model's tokenizer and context length.
std::vector<Window> text_windows(const Model& model, const TextOptions& options);

/// Each row of [sequences, length], scored whole.
std::vector<Window> whole_windows(const Tensor& sequences);

}  // namespace chmc
