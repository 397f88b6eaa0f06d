#pragma once
// The low-rank part of the entropy-coded grid. The sweep already minimises the loss of whatever is left, so the
// factors have one job: to narrow it by more bits than they take themselves.

#include <cstdint>
#include <vector>

#include "base/tensor.h"
#include "grid/entropy_scales.h"
#include "grid/entropy_stream.h"

namespace chmc::entropy {

/// What taking out the leading components is expected to do.
struct RankChoice {
  /// For each component: its energy, in units of the variance of what is left.
  std::vector<double> energies;
  Profile widths;  // of what is left
};

/// The rank, zero included, that saves most bits at high rates.
RankChoice choose_rank(const Tensor& matrix, const Profile& widths);

/// The bits of both factors, where the rounding noise has `noise` times the variance of what is left.
double factor_bits(const RankChoice& choice, double noise);

struct LowRank {
  Factors factors;
  Tensor left;    // [rows, rank]
  Tensor right;   // [columns, rank]; left * right^T is taken out of the matrix
  Scales scales;  // for what is left
};

LowRank code_low_rank(const Tensor& matrix, const Profile& noise, int64_t rank);

}  // namespace chmc::entropy
