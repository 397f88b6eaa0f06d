#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "grid/entropy_scales.h"
#include "grid/entropy_stream.h"
#include "grid/grid.h"
#include "grid/trellis.h"

namespace chmc::entropy {

/// Finds the codes of one plane, on the CPU.
class PlaneRounder {
 public:
  /// `matrix` is what the targets will be near.
  PlaneRounder(Scales scales, const Tensor& matrix);

  /// As Rounder::round. The tile's rows are consecutive, and each column's tiles come from top to bottom.
  Tensor round(const Tile& tile);
  const Plane& plane() const { return plane_; }

 private:
  /// Rounds part of a column within one block, starting at row `top`.
  void round_run(int64_t column, int64_t top, std::span<const float> targets, std::span<float> values);
  /// Rounds the tile's rows from `first` to before `last`, which lie in one block.
  void round_rows(const Tile& tile, int64_t first, int64_t last, const Tensor& values);

  Plane plane_;
  std::array<float, kLevels> variances_;
  std::vector<int32_t> row_levels_;
  std::vector<int32_t> column_levels_;
  std::vector<float> row_steps_;
  std::vector<float> column_steps_;
  std::vector<trellis::Path> paths_;  // by block of rows, then column
};

}  // namespace chmc::entropy
