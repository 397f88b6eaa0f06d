#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/json.h"
#include "plan/plan.h"

namespace chmc {

/// Meets the budget of the flexible matrices, whose sizes are known only once they are rounded. All weights get one
/// loss: that at which the forecasts, corrected by how they have fared so far, use up what is left.
class RateControl {
 public:
  /// `history` is from an earlier object's history(), to go on from there.
  explicit RateControl(const Plan& plan, Json history = Json::object());

  double loss_per_weight() const;

  /// Rounds a matrix of the plan, by calling `round` with its grid and the rank of its fp16 factors.
  /// The last flexible one is rounded until it fills the budget.
  Swept spend(const PlannedMatrix& matrix, const std::function<Swept(const Grid&, int64_t rank)>& round);

  /// How many matrices workers may round at once, each unaware of the others' sizes. Enough are left to make up for
  /// them, and the last is rounded alone.
  size_t most_at_once() const;
  /// Counts a matrix that another worker has rounded, from the entry in its history().
  void adopt(const PlannedMatrix& matrix, const Json& entry);

  const Json& history() const { return history_; }

 private:
  void account(const PlannedMatrix& matrix, int64_t bytes, double forecast);

  /// The forecasts' error over the matrices of one role.
  struct Bias {
    double bytes = 0;
    double weights = 0;
  };

  std::map<std::string, const PlannedMatrix*> waiting_;
  std::map<Role, Bias> biases_;
  int64_t bytes_left_;
  Json history_;  // by name: [bytes, forecast bytes]
};

}  // namespace chmc
