#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plan/request.h"
#include "plan/sensitivity.h"

namespace chmc {

struct PlannedMatrix {
  TensorSpec spec;
  GridPtr grid;  // null if it stays dense
  int64_t rank = 0;
  int64_t bytes = 0;  // exact, unless it is flexible
  bool flexible = false;
  std::optional<EntropyForecast> forecast;  // of a flexible matrix, once it is measured
  std::optional<double> predicted_kl;
};

struct Plan {
  std::vector<PlannedMatrix> matrices;   // one for each item of the request
  std::map<std::string, size_t> places;  // in `matrices`, by name
  int64_t flexible_bytes = 0;            // what the flexible ones share
  int64_t other_bytes = 0;

  const PlannedMatrix& at(const TensorSpec& spec) const { return matrices[places.at(spec.name)]; }
};

/// Spends the budget where it lowers the predicted loss most. Without sensitivities, all weights count alike.
Plan make_plan(const PlanRequest& request, const SensitivityMap& sensitivities);

/// The matrix as users see it.
Layer describe_layer(const PlannedMatrix& matrix);
/// Totals over these layers, one for each matrix of the plan.
Sizes describe_sizes(const Plan& plan, const std::vector<Layer>& layers);
Sizes describe_sizes(const Plan& plan);

}  // namespace chmc
