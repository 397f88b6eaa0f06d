#pragma once

#include <functional>
#include <vector>

#include "base/files.h"
#include "model/sublayer.h"
#include "solver/moments.h"

namespace chmc {

// With g the gradient at a layer's output of the log-likelihood of a token drawn from the model itself, and x its
// input, an error E in its weights adds about tr(E[g g^T] * E * E[x x^T] * E^T) / 2 to the KL of each token.

/// That evidence for the layers that read one input.
struct SharedEvidence {
  InputStatistics input;
  std::vector<TensorSpec> matrices;
  std::vector<Tensor> weights;    // fp32
  std::vector<Tensor> gradients;  // E[g g^T], or only its diagonal
};

struct GradientOptions {
  bool whole = false;   // E[g g^T] whole for attention and output layers; the MLP's inner rows hardly correlate
  bool tables = false;  // the embedding and the head too
  bool temper_sinks = false;
  uint64_t seed = 0;
  at::Device device = at::kCPU;
};

/// One forward and one backward pass over `tokens` [sequences, length], a sublayer at a time, with the streams between
/// sublayers in files under `scratch`. The evidence comes from the last sublayer to the first.
void measure_gradients(const Model& model, const Tensor& tokens, const GradientOptions& options,
                       const fs::path& scratch, const std::function<void(const SharedEvidence&)>& receive);

}  // namespace chmc
