#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"
#include "grid/grid.h"
#include "solver/solver.h"

namespace chmc {

/// How a model is quantized. docs/recipes.md explains each key; configs/default.json holds the defaults.
struct Recipe {
  std::string name;

  std::string grid;  // one for all block matrices; empty to let the plan choose
  double bpw = 0;    // the budget when the user names none; 0 for the format's own default
  int64_t first_blocks = 0;

  int64_t tokens = 0;  // 0 to grow with the model
  int64_t length = 0;
  double extra_samples = 0;  // sampled windows for each of the others
  int64_t gradient_tokens = 0;
  bool temper_sinks = false;

  double shrinkage = 0;
  double damping = 0;
  bool reorder = false;
  std::string feedback;
  int candidates = 0;
  bool signed_scales = false;
  bool fold = false;
  double aim = 0;
  bool two_sided = false;
  double row_shrinkage = 0;
  double tolerance = 0;

  bool low_rank = false;
  int power_iterations = 0;
  bool rotate = false;
  bool cone_split = false;

  /// Every key with its value.
  Json keys() const;
  ScaleSearch scale_search() const { return {.candidates = candidates, .signed_scales = signed_scales}; }
  /// For an input of that width seen by that many tokens: fewer than 4 for each input are trusted less.
  SolverOptions solver_options(int64_t seen_tokens, int64_t width, uint64_t seed) const;
  double trusted_aim(int64_t seen_tokens, int64_t width) const;
};

/// What the job decides for the keys that are null, as they are by default.
struct Implied {
  bool fold = false;
  bool signed_scales = true;
};

/// A built-in recipe or a JSON file, with KEY=VALUE settings over it. Refuses unknown keys and values out of range.
Recipe load_recipe(const std::string& name_or_file, const std::vector<std::string>& settings,
                   const Implied& implied = {});

}  // namespace chmc
