#pragma once

#include <vector>

namespace chmc {

/// The 2^bits rising levels that round a standard Gaussian with the least mean squared error (Max, 1960).
std::vector<float> lloyd_max_levels(int bits);

}  // namespace chmc
