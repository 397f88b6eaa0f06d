#pragma once

#include <utility>
#include <vector>

#include "calibration/shelf.h"
#include "model/sublayer.h"
#include "solver/moments.h"

namespace chmc {

struct StreamOptions {
  bool paired = false;  // also follow the partly quantized model, so that each layer can aim at the original's output
  bool temper_sinks = false;
  bool preview = false;  // InputEvidence::branches is wanted
  fs::path kept;         // a folder for the statistics, which then serve any later run; not with a pair of streams
  at::Device device = at::kCPU;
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
  Streams(const Model& original, Shelf& shelf, StreamOptions options)
      : model_(original), shelf_(shelf), options_(std::move(options)) {}

  /// Starts before the first sublayer, with each model's embedding of the chunks of tokens.
  void embed(const std::vector<Tensor>& chunks, const Model& quantized);

  InputEvidence before_inputs(size_t index, const Sublayer& original);
  OutputEvidence before_outputs(const Sublayer& partly_quantized);
  void advance(const Sublayer& quantized);

  /// Between sublayers.
  void save(const fs::path& path, StringMap metadata) const;
  void restore(const SafetensorsReader& saved);

 private:
  InputEvidence gather(const Sublayer& original);
  /// Takes the original stream through the sublayers whose statistics were kept, up to `index`.
  void catch_up(size_t index);
  std::vector<Branch> take_branches(size_t chunk, const Sublayer& sublayer);

  const Model& model_;
  Shelf& shelf_;
  StreamOptions options_;
  size_t chunks_ = 0;
  size_t passed_ = 0;  // sublayers that the original stream has been through
  std::vector<InputStatistics> original_branches_;
};

}  // namespace chmc
