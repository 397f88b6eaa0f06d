#pragma once

#include <vector>

#include "chmc/evaluate.h"
#include "model/sublayer.h"
#include "scoring/windows.h"

namespace chmc {

/// Scores `model`, run with `hooks`, and compares it with `reference` unless that is null.
Evaluation score(const Model& model, const Model* reference, const std::vector<Window>& windows, at::Device device,
                 const Hooks& hooks = {});

}  // namespace chmc
