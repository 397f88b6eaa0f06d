#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "chmc/quantize.h"
#include "chmc/sweep.h"

namespace chmc {

/// A recipe with one value for each setting.
struct Variant {
  std::string name;
  std::string recipe;
  std::vector<std::string> settings;
  Json keys;  // of the recipe that results
};

/// A sweep's grid, spelt out.
struct Design {
  std::vector<std::string> models;
  std::vector<double> budgets;
  std::vector<Variant> variants;
  std::string baseline;  // the name of one of them
  std::vector<uint64_t> seeds;
  std::string vary;  // svd, data or both
  std::string format;
  std::string metric;
  CalibrationOptions calibration;
  TextOptions text;
};

/// Reads the grid, with the options that override it. Refuses unknown keys, bad values and bad recipes.
Design read_design(const SweepOptions& options);

}  // namespace chmc
