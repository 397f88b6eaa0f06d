#pragma once

#include <vector>

#include "analysis/instruments.h"

namespace chmc {

/// Goes through both models once, a sublayer at a time, and shows each layer and block to the instruments that measure
/// those. The result has a key for each of them.
Json walk_blocks(const Subject& subject, std::vector<Instrument> instruments);

}  // namespace chmc
