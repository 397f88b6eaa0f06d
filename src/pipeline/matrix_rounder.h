#pragma once

#include <functional>
#include <vector>

#include "pipeline/tensor_store.h"
#include "plan/rate_control.h"

namespace chmc {

/// A matrix in the original model's terms, and the folded scales that it is stored with; undefined for none.
struct MatrixJob {
  const TensorSpec& spec;
  Tensor weights;
  Tensor column_scales;  // the solver has been given these too
  Tensor row_scales;
};

/// Rounds matrices as the plan says, puts them in the store, and keeps the accounts.
class MatrixRounder {
 public:
  /// `sensitivities` may be null. `accounts` are those of the matrices that an earlier run finished, or null.
  MatrixRounder(const Plan& plan, const Recipe& recipe, const Sensitivities* sensitivities, const TensorStore& store,
                uint64_t seed, const Json& accounts);

  const Plan& plan() const { return plan_; }
  const Recipe& recipe() const { return recipe_; }
  const TensorStore& store() const { return store_; }

  /// The Tiling::group of each of these matrices that has a grid.
  std::vector<int64_t> groups_of(const std::vector<TensorSpec>& matrices) const;
  /// One that suits the grids of all these matrices.
  Solver solver_for(const InputStatistics& input, const std::vector<TensorSpec>& matrices) const;

  /// Has each of the matrices that has a grid rounded by one worker, on which `round_one` gets its index and is to call
  /// round(). They are then in every worker's store and accounts.
  void share_out(const std::vector<TensorSpec>& matrices, const std::function<void(size_t)>& round_one);
  void round(const MatrixJob& job, const Solver& solver, const InputStatistics& input);

  Json accounts() const;
  /// One for each matrix of the plan.
  std::vector<Layer> layers() const;

 private:
  void share(const TensorSpec& matrix, int from);

  const Plan& plan_;
  const Recipe& recipe_;
  const Sensitivities* sensitivities_;
  const TensorStore& store_;
  uint64_t seed_;
  RateControl rate_control_;
  Json outcomes_;  // by name
};

}  // namespace chmc
