#pragma once

#include <array>

#include "model/sublayer.h"

namespace chmc {

constexpr int64_t kProbeSequences = 16;
constexpr int64_t kProbeLength = 24;

/// Mean squared errors of the stream after a sublayer, each token's relative to its stream's length. One for each kind
/// of token: the first of a sequence, attention sinks, and all others.
struct StepErrors {
  std::array<double, 3> means;

  double total() const { return means[0] + means[1] + means[2]; }
  /// How many times the expected errors these are, for the kind that fares worst.
  double times(const StepErrors& expected) const;
};

/// A few sequences that calibration never saw, which go through the original and the stored model side by side. They
/// show what statistics cannot: a step that suits the calibration tokens on the whole, but ruins a rare kind of token.
class Probe {
 public:
  /// `stored` reads each tensor as it is rounded so far. `tokens` are [sequences, length].
  Probe(const Model& original, const Model& stored, const Tensor& tokens, at::Device device);

  /// Comes to a sublayer, through any that were left out.
  void start(size_t index, const Sublayer& original);
  /// The errors that it would pass on unrounded, and those of outputs that are off by this share of their size.
  StepErrors expected(double relative_error) const;
  StepErrors measure(const Sublayer& stored);
  /// Past the sublayer that was last measured.
  void advance();

 private:
  /// From squared errors [sequences, length].
  StepErrors means_of(const Tensor& squares) const;

  const Model& model_;
  const Model& stored_;
  at::Device device_;
  size_t passed_ = 0;  // sublayers
  Tensor original_;    // the streams before the sublayer
  Tensor quantized_;
  Tensor wanted_;   // the original's after it
  Tensor carried_;  // the quantized stream after the original sublayer
  Tensor reached_;  // and after the stored one
};

}  // namespace chmc
