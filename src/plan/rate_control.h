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
  explicit RateControl(const Plan& plan);

  double loss_per_weight() const;

  /// Rounds a matrix of the plan, by calling `round` with its grid and the rank of its fp16 factors.
  /// The last flexible one is rounded until it fills the budget.
  Swept spend(const PlannedMatrix& matrix, const std::function<Swept(const Grid&, int64_t rank)>& round);

  /// How many matrices workers may round at once, each unaware of the others' sizes. Enough are left to make up for
  /// them, and the last is rounded alone.
  size_t most_at_once() const;
  /// Counts a matrix that another worker or an earlier run has rounded, from the entry in its history().
  void adopt(const PlannedMatrix& matrix, const Json& entry);
  /// Gives back the bytes of one that is to be rounded again.
  void retract(const PlannedMatrix& matrix);

  const Json& history() const { return history_; }

 private:
  /// `sign` is -1 to undo it.
  void account(const PlannedMatrix& matrix, int sign);

  /// The forecasts' error over the matrices of one role.
  struct Bias {
    double bytes = 0;
    double weights = 0;
  };

  std::map<std::string, const PlannedMatrix*> waiting_;
  std::map<Role, Bias> biases_;
  int64_t bytes_left_;
  Json history_ = Json::object();  // by name: [bytes, forecast bytes]
};

}  // namespace chmc
