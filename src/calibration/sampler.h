#pragma once

#include <cstdint>
#include <string>

#include "model/layers.h"
#include "text/tokenizer.h"

namespace chmc {

/// How sampling, which needs every block at each step, fits into memory.
struct SamplingPlan {
  Precision precision = Precision::kFloat;
  int64_t batch = 0;  // sequences at a time
  int64_t bytes = 0;
};

/// Refuses if not even an 8-bit copy fits into `memory` bytes.
SamplingPlan plan_sampling(const Model& model, int64_t sequences, int64_t length, int64_t memory, at::Device device);

struct SamplingOptions {
  int64_t sequences = 0;
  int64_t length = 0;
  uint64_t seed = 0;
  SamplingPlan plan;
  at::Device device = at::kCPU;
  std::string stage;  // of the progress
};

/// [sequences, length] int64: the model's own text at temperature 1 (Williams et al., 2024). Some sequences open as a
/// document does and some as a chat, where there is a template. The rest open with a random token, which spreads
/// their subjects and shows the first position, an attention sink, with many tokens.
Tensor sample_text(const Model& model, const Tokenizer& tokenizer, const SamplingOptions& options);

}  // namespace chmc
