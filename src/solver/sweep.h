#pragma once

#include "grid/grid.h"
#include "solver/metric.h"

namespace chmc {

struct Swept {
  Encoded encoded;
  double loss = 0;  // tr(G * E * H * E^T) / 2 for the error E and the two metrics
};

/// Rounds `weights` [rows, columns] strictly in sequence, each error fed into everything after it: along the columns
/// by `columns` and, where `rows` has feedback, also from one band of rows to the next (YAQA, Tseng et al., 2025).
/// Both orders must suit the grid's tiling. Without `strict`, the columns of a panel are rounded all at once.
Swept sweep(const Tensor& weights, const Metric& columns, const Metric& rows, const Grid& grid, bool strict = true);

/// A sweep that feeds no errors on, and in which all weights count alike.
Swept round_to_nearest(const Tensor& weights, const Grid& grid);

/// What an error in each row [rows] costs in that sweep, in natural order.
Tensor row_costs(const Metric& rows, const Tiling& tiling);

}  // namespace chmc
