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
  bool folds = false;  // scales are folded between layers, for which InputEvidence::branches is wanted
  fs::path kept;       // a folder for the statistics, which then serve any later run; not with a pair of streams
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

/// The calibration tokens' residual streams, on their way through the model. A sublayer that is to be rounded takes
/// before_inputs(), before_outputs() for each attempt, and advance(). Those that are rounded already may be left out.
class Streams {
 public:
  /// `stored` reads each tensor as it is rounded so far.
  Streams(const Model& original, const Model& stored, Shelf& shelf, StreamOptions options)
      : model_(original), stored_(stored), shelf_(shelf), options_(std::move(options)) {}

  /// Starts before the first sublayer, with each model's embedding of the chunks of tokens.
  void embed(const std::vector<Tensor>& chunks);

  InputEvidence before_inputs(size_t index, const Sublayer& original);
  OutputEvidence before_outputs(const Sublayer& partly_quantized);
  /// `as_last_seen` if its input layers are those that before_outputs() last had, which then need not run again.
  void advance(const Sublayer& stored, bool as_last_seen);

  /// Between sublayers.
  void save(const fs::path& path, StringMap metadata) const;
  void restore(const SafetensorsReader& saved);

 private:
  InputEvidence gather(const Sublayer& original);
  /// Takes the streams through the sublayers that were left out, or whose statistics were kept, up to `index`.
  void catch_up(size_t index);
  std::vector<Branch> take_branches(size_t chunk, const Sublayer& sublayer);

  const Model& model_;
  const Model& stored_;
  Shelf& shelf_;
  StreamOptions options_;
  size_t chunks_ = 0;
  size_t passed_ = 0;  // sublayers that the original stream has been through
  std::vector<InputStatistics> original_branches_;
};

}  // namespace chmc
