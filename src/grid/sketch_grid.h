#pragma once

#include "grid/grid.h"

namespace chmc {

constexpr const char* kSketchCodec = "qjl";

/// The study's QJL ablation: of each row, the signs of a quarter as many orthogonal projections as it has columns
/// ("packed"), and the least-squares fp16 scale ("scale"). It has no errors to feed forward.
GridPtr sketch_grid();

}  // namespace chmc
