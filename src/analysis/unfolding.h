#pragma once

#include "model/sublayer.h"

namespace chmc {

/// `compressed` with the scales that were folded into it (see pipeline/folding.h) taken out again: it computes the same
/// function, from weights that can be compared with those of `original`.
Sublayer unfolded(Sublayer compressed, const Sublayer& original);

}  // namespace chmc
