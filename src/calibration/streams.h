#pragma once

#include <vector>

#include "calibration/shelf.h"
#include "model/sublayer.h"
#include "solver/moments.h"

namespace chmc {

struct StreamOptions {
  bool paired = false;  // also follow the partly quantized model, so that each layer can aim at the original's output
  bool temper_sinks = false;
  bool preview = false;  // InputEvidence::branches is wanted
};

// Below, x is an input in the original model and x' the same one in the partly quantized model. Without a pair of
// streams they are equal, and the cross moments are undefined.

/// For a sublayer's input layers.
struct InputEvidence {
  InputStatistics input;                  // of x'
  Tensor drift;                           // E[(x - x') x'^T]
  std::vector<InputStatistics> branches;  // of the original's output layers, perhaps from fewer tokens
};

/// For its output layers, once the input layers are rounded.
struct OutputEvidence {
  std::vector<InputStatistics> branches;  // of x'
  Tensor shortfall;  // E[(y - W x') x'^T], for the output y that would restore the original stream; not for experts
};

/// The calibration tokens' residual streams, on their way through the model. Each sublayer takes one call of
/// before_inputs(), before_outputs() and advance(), in that order.
class Streams {
 public:
  Streams(Shelf& shelf, const StreamOptions& options) : shelf_(shelf), options_(options) {}

  /// Starts before the first sublayer, with each model's embedding of the chunks of tokens.
  void embed(const std::vector<Tensor>& chunks, const Model& original, const Model& quantized, at::Device device);

  InputEvidence before_inputs(const Sublayer& original);
  OutputEvidence before_outputs(const Sublayer& partly_quantized);
  void advance(const Sublayer& quantized);

  /// Between sublayers.
  void save(const fs::path& path, const StringMap& metadata) const;
  void restore(const SafetensorsReader& saved);

 private:
  std::vector<Branch> take_branches(size_t chunk, const Sublayer& sublayer);

  Shelf& shelf_;
  StreamOptions options_;
  size_t chunks_ = 0;
  std::vector<InputStatistics> original_branches_;
};

}  // namespace chmc
