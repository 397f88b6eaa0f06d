#pragma once

#include "calibration/probe.h"
#include "calibration/streams.h"
#include "pipeline/matrix_rounder.h"

namespace chmc {

/// What goes from one sublayer to the next.
struct Pass {
  const Model& original;
  const Model& stored;  // reads through the rounder's store
  at::Device device;
  Streams& streams;
  Probe& probe;
  MatrixRounder& rounder;
};

/// Rounds the matrices of one sublayer, and moves the streams past it. If the probe finds it far worse than its sweeps
/// expected, it is rounded again more cautiously, and the better of the two is kept.
void round_sublayer(const Pass& pass, size_t index);

}  // namespace chmc
