#pragma once

#include <vector>

#include "experiment/design.h"

namespace chmc {

/// Summarises the finished runs of a design, which need not be all of them.
SweepResult summarise_runs(const Design& design, std::vector<SweepRun> runs);

}  // namespace chmc
