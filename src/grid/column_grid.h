#pragma once

#include "grid/grid.h"

namespace chmc {

// The study's grids. A group is `group` output rows of one input column, so its fp16 scale is taken from values that
// every earlier error has reached. They encode to "packed" and "scale", both with one row for each matrix column.

/// "column<bits>-g<group>": the integers up to 2^(bits-1) - 1 in magnitude, scaled to the group's peak.
GridPtr column_grid(int bits, int64_t group);

/// "lloyd<bits>-g<group>": the Lloyd-Max levels of a Gaussian, scaled to the group's root mean square.
GridPtr lloyd_grid(int bits, int64_t group);

}  // namespace chmc
