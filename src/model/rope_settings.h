#pragma once

#include <cstdint>

#include "model/families.h"
#include "model/rope.h"
#include "model/settings.h"

namespace chmc {

constexpr int64_t kMaxPositions = int64_t{1} << 31;

/// The rope of the blocks with or without a sliding window, from either layout of config: rope_theta and
/// rope_scaling, or rope_parameters, which may be keyed by layer type.
Rope read_rope(const Family& family, const Settings& config, int64_t head_width, bool sliding);

}  // namespace chmc
