#pragma once

#include <algorithm>
#include <cstdint>

#include "grid/entropy_grid.h"

namespace chmc::test {

/// A task in which every weight matters equally.
inline RoundingTask even_task(const Tensor& weights) {
  return {
      .weights = weights, .row_weights = at::ones({weights.size(0)}), .column_weights = at::ones({weights.size(1)})};
}

struct EntropyRounded {
  Tensor values;  // as the rounder gave them, [rows, columns]
  Encoded encoded;

  double bits() const { return 8.0 * static_cast<double>(encoded.bytes()) / static_cast<double>(values.numel()); }
};

/// Rounds on the entropy-coded grid without feedback, in tiles of at most `height` rows.
inline EntropyRounded round_entropy(const RoundingTask& task, double loss, int64_t rank = 0, int64_t height = 1 << 20) {
  const auto rounder = entropy_grid(loss, rank)->start(task);
  const Tensor values = at::empty_like(task.weights);
  for (int64_t left = 0; left < values.size(1); left += 32) {
    const int64_t right = std::min(left + 32, values.size(1));
    for (int64_t top = 0; top < values.size(0); top += height) {
      const int64_t bottom = std::min(top + height, values.size(0));
      const auto tile_of = [&](const Tensor& matrix) { return matrix.slice(0, top, bottom).slice(1, left, right).t(); };
      tile_of(values).copy_(rounder->round({.target = tile_of(task.weights).contiguous(),
                                            .feedback = at::eye(right - left),
                                            .pivots = task.column_weights.slice(0, left, right),
                                            .columns = at::arange(left, right),
                                            .rows = at::arange(top, bottom)}));
    }
  }
  return {.values = values, .encoded = rounder->finish()};
}

}  // namespace chmc::test
