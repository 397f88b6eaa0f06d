#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chmc/quantize.h"
#include "format/format.h"
#include "plan/recipe.h"

namespace chmc {

/// A matrix that the plan decides on.
struct PlanItem {
  TensorSpec spec;
  std::vector<GridPtr> choices;  // none if it stays dense
  int64_t dense_bytes = 0;
  std::string tie;        // items with one key have the same choices, and get the same one
  bool budgeted = true;   // it counts against the budget
  bool low_rank = false;  // it may fill its share of the budget with fp16 factors
  bool rotated = false;   // it stores the seed of its rotation

  /// Its size on a grid of fixed size, without factors.
  int64_t bytes_on(const Grid& grid) const {
    return grid.bytes(spec.rows(), spec.columns()).value_or(0) + (rotated ? int64_t{sizeof(int64_t)} : 0);
  }
  /// What each rank of the factors takes.
  int64_t rank_bytes() const { return low_rank ? 2 * (spec.rows() + spec.columns()) : 0; }
  /// On the entropy-coded grid, which takes whatever size the budget leaves it.
  bool flexible() const { return !choices.empty() && !choices[0]->bytes(spec.rows(), spec.columns()); }
};

/// The user's wishes, the recipe and the format, brought to one form.
struct PlanRequest {
  std::vector<PlanItem> items;    // the block matrices, the embedding and any head, in model order
  std::optional<int64_t> budget;  // bytes of the budgeted items
  int64_t other_bytes = 0;        // of the weights' files, besides all items

  bool has_flexible() const;
  /// Whether sensitivities would change the plan.
  bool has_choices() const;
  bool rounds_tables() const;
};

/// Refuses a shape, grid or budget that cannot work, and says what would.
PlanRequest make_request(const Model& model, FormatKind kind, const Format& format, const SizeOptions& size,
                         const Recipe& recipe);

}  // namespace chmc
