#pragma once

#include <cstdint>
#include <vector>

#include "grid/grid.h"
#include "solver/metric.h"
#include "solver/moments.h"
#include "solver/sweep.h"

namespace chmc {

enum class Feedback : uint8_t {
  kStrict,
  kBlock,  // between panels only
  kNone,   // round to nearest
};

struct SolverOptions {
  Regulariser regulariser;
  bool reorder = true;  // sweep in falling energy
  Feedback feedback = Feedback::kStrict;
  bool rotate = false;      // round the weights in a basis of Hadamard type
  bool cone_split = false;  // the first low-rank component lies along the mean input
  int power_iterations = 5;
  uint64_t seed = 0;
};

/// Rounds the layers that read one input, on one factorisation of its covariance.
class Solver {
 public:
  /// `groups` are the Tiling::group of the layers' grids.
  Solver(const InputStatistics& input, const std::vector<int64_t>& groups, const SolverOptions& options);

  /// [columns] in natural order: what an error in each input's weights costs, after feedback.
  Tensor pivots() const { return metric_.unordered(metric_.pivots); }
  /// The damping that was used, which is more than was asked for if the covariance needed it.
  double damping() const { return damping_; }
  bool feeds_errors() const { return metric_.feedback.defined(); }

  /// The least-squares weights for an output y, given E[y x^T] [rows, columns].
  Tensor regress(const Tensor& cross_moments) const;

  /// From here on, weights come with their columns multiplied by `scales`, and meet inputs divided by them.
  void scale_columns(const Tensor& scales);

  /// A low-rank part in fp16, if `rank` is positive, and the residual swept on the grid.
  Swept solve(const Tensor& weights, const Metric& rows, const Grid& grid, int64_t rank) const;

 private:
  SolverOptions options_;
  Tensor energies_;  // the regularised diagonal
  Tensor mean_;
  Tensor rotation_;  // undefined for none
  Metric metric_;
  double damping_;
};

/// The column scales that lose least on a grid whose groups of columns share a step: (pivot / spread)^(1/4), with a
/// geometric mean of 1. `spread` [columns] is from column_spread().
Tensor balancing_scales(const Tensor& pivots, const Tensor& spread);

/// The same proportions as far as they allow, with no scale below 1: dividing by these makes no activation larger.
Tensor never_amplifying(const Tensor& scales);

/// Each column's mean square over all the matrices, after their rows are brought to one length.
Tensor column_spread(const std::vector<Tensor>& matrices);

}  // namespace chmc
