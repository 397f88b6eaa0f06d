#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/files.h"
#include "calibration/gradients.h"
#include "grid/entropy_grid.h"
#include "plan/recipe.h"

namespace chmc {

/// What the plan knows of how much a matrix's rounding matters. It serves any size.
struct Sensitivity {
  /// By the width of a group (0 for whole rows): the KL if each weight were off by the peak of its group.
  std::map<int64_t, double> exposure;
  std::optional<EntropyForecast> forecast;
};

using SensitivityMap = std::map<std::string, Sensitivity>;

/// The exposures of a matrix, for the groups of 16 to 128 that divide its rows, and for whole rows.
std::map<int64_t, double> exposures(const RoundingTask& task);

struct SensitivityOptions {
  bool tables = false;     // the embedding and the head too
  bool forecasts = false;  // for the entropy-coded grid, in place of exposures
  uint64_t seed = 0;
  at::Device device = at::kCPU;
};

/// The results of a gradient pass, kept in a folder.
class Sensitivities {
 public:
  /// Measures them on `tokens`, unless the folder has them from an earlier run.
  Sensitivities(fs::path folder, const Model& model, const Tensor& tokens, const Recipe& recipe,
                const SensitivityOptions& options);

  const SensitivityMap& summaries() const { return summaries_; }
  /// E[g g^T] at a matrix's output, or its diagonal.
  Tensor gradients(const TensorSpec& matrix) const;
  /// What stands for the input of the embedding or the head.
  InputStatistics table_input(const TensorSpec& table) const;

 private:
  fs::path folder_;
  at::Device device_;
  SensitivityMap summaries_;
};

}  // namespace chmc
