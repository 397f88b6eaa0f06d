#pragma once

#include <cstdint>
#include <vector>

#include "base/tensor.h"
#include "grid/grid.h"

namespace chmc {

constexpr const char* kEntropyCodec = "trellis";

/// The entropy-coded grid. Weight (r, j) is rounded, by a trellis down each column, with a mean squared error of
/// about 2 * loss_per_weight / (row_weights[r] * column_weights[j]), so that every weight adds the same loss.
/// `rank` components are coded first and taken out. It encodes to the one part "stream", uint8.
GridPtr entropy_grid(double loss_per_weight, int64_t rank);

/// What is known of a matrix's size on that grid before it is rounded. Small, and can be stored.
struct EntropyForecast {
  int64_t rank = 0;  // the one that saves most bits
  /// Stored bytes, everything counted, where log2(loss_per_weight) is first_log_loss + index. The range goes from
  /// above 10 bits a weight to where all codes are zero.
  std::vector<double> bytes;
  double first_log_loss = 0;

  /// Interpolated; never rises with the loss.
  double bytes_at(double loss_per_weight) const;
};

EntropyForecast forecast_entropy(const RoundingTask& task, bool low_rank);

}  // namespace chmc
