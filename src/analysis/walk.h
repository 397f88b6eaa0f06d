#pragma once

#include "analysis/subject.h"

namespace chmc {

/// Goes through both models once, a sublayer at a time, for those of cone, weight_spectrum, block_drift, layer_drift
/// and topology that are wanted. The result has a key for each.
Json walk_blocks(const Subject& subject);

}  // namespace chmc
