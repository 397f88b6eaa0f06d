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
  bool one_sided = false;  // no errors are fed across rows, whatever the recipe says
};

/// Rounds matrices as the plan says, puts them in the store, and keeps the accounts.
class MatrixRounder {
 public:
  /// `sensitivities` may be null.
  MatrixRounder(const Plan& plan, const Recipe& recipe, const Sensitivities* sensitivities, TensorStore& store,
                uint64_t seed)
      : plan_(plan), recipe_(recipe), sensitivities_(sensitivities), store_(store), seed_(seed), rate_control_(plan) {}

  const Plan& plan() const { return plan_; }
  const Recipe& recipe() const { return recipe_; }
  TensorStore& store() const { return store_; }

  /// The Tiling::group of each of these matrices that has a grid.
  std::vector<int64_t> groups_of(const std::vector<TensorSpec>& matrices) const;
  /// One that suits the grids of all these matrices.
  Solver solver_for(const InputStatistics& input, const std::vector<TensorSpec>& matrices) const;

  /// Has each of the matrices that has a grid rounded by one worker, on which `round_one` gets its index and is to call
  /// round(). They are then in every worker's store and accounts.
  void share_out(const std::vector<TensorSpec>& matrices, const std::function<void(size_t)>& round_one);
  void round(const MatrixJob& job, const Solver& solver, const InputStatistics& input);

  /// What is known of a tensor's rounding; null if there was none.
  Json account_of(const TensorSpec& spec) const;
  /// Counts a tensor that is in the store, but was not rounded here.
  void adopt(const TensorSpec& spec, const Json& account);
  /// Takes a tensor out of the store and the accounts.
  void retract(const TensorSpec& spec);
  /// The error of a matrix's outputs that its sweep expects, relative to their size; 0 if it is not rounded.
  double expected_error(const TensorSpec& matrix) const;

  /// One for each matrix of the plan.
  std::vector<Layer> layers() const;

 private:
  void share(const TensorSpec& matrix, int from);

  const Plan& plan_;
  const Recipe& recipe_;
  const Sensitivities* sensitivities_;
  TensorStore& store_;
  uint64_t seed_;
  RateControl rate_control_;
  Json outcomes_ = Json::object();  // by name
};

}  // namespace chmc
