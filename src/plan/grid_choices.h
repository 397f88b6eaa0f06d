#pragma once

#include <vector>

#include "plan/request.h"

namespace chmc {

/// Fills in what each item may be stored as: the format's menu, or the one grid that the options or the recipe name,
/// or what a --layer pins.
void choose_grids(std::vector<PlanItem>& items, const Model& model, FormatKind kind, const Format& format,
                  const SizeOptions& size, const Recipe& recipe);

}  // namespace chmc
