#pragma once

#include "calibration/streams.h"
#include "pipeline/matrix_rounder.h"

namespace chmc {

/// Rounds the matrices of one sublayer, and moves the streams past it.
///
/// The streams stay in the original model's terms: they run on each stored matrix with its folded scales divided out
/// again, which computes the same as the stored model does.
void round_sublayer(const Model& model, size_t index, at::Device device, Streams& streams, MatrixRounder& rounder);

}  // namespace chmc
