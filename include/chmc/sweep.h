#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chmc/runtime.h"

namespace chmc {

struct SweepOptions {
  std::string grid;                 // a JSON file; docs/sweep.md has its keys
  std::string output;               // a folder; the runs that it holds are not repeated
  std::vector<std::string> models;  // each of these three, if set, takes the place of the grid's
  std::string calibration_file;
  std::string text_file;
  std::string shard = "1/1";  // I/N: every N-th run. I counts from 0 or from 1, as shards 0 and N are the same
  std::optional<int64_t> max_memory;
  std::string work_folder;  // if given, samples and statistics stay there for other sweeps
  bool force = false;
  Runtime runtime;
};

/// What is repeated over the seeds.
struct SweepCell {
  std::string model;
  double budget = 0;    // in bits per weight
  std::string variant;  // a recipe with its settings

  bool operator==(const SweepCell&) const = default;
};

struct RunFigures {
  double bpw = 0;
  int64_t file_bytes = 0;
  double perplexity = 0;
  double reference_perplexity = 0;
  std::optional<double> kl;  // if that is the sweep's metric
  double seconds = 0;        // of quantizing

  double perplexity_ratio() const { return perplexity / reference_perplexity; }
  /// The sweep's metric.
  double loss() const { return kl.value_or(perplexity_ratio()); }
};

struct SweepRun {
  SweepCell cell;
  uint64_t seed = 0;
  RunFigures figures;
};

/// Of one value for each seed. All but the mean need two.
struct Spread {
  int64_t count = 0;
  double mean = 0;
  std::optional<double> deviation;
  std::optional<double> margin;  // half the 95% confidence interval of the mean, by Student's t
};

/// A variant's loss less the baseline's, seed by seed.
struct PairedComparison {
  Spread difference;
  std::optional<double> p_value;  // two-sided; nothing if the differences do not vary
  int64_t wins = 0;
};

struct SweepSummary {
  SweepCell cell;
  double bpw = 0;            // the most of any seed
  bool over_budget = false;  // it leaves blocks unrounded, so its bits are not equal to the others'
  Spread loss;
  std::optional<PairedComparison> against_baseline;
};

/// Pearson's correlation of a recipe key with beating the baseline, over the runs that keep their budget.
struct SwitchCorrelation {
  std::string name;  // KEY for numbers and booleans, KEY=VALUE for each value of a string
  int64_t runs = 0;
  std::optional<double> correlation;  // nothing if all runs win, or none does
};

/// All that the output folder holds of the grid, other shards' runs included.
struct SweepResult {
  std::string metric;    // perplexity_ratio or kl
  std::string baseline;  // a variant
  int64_t planned_runs = 0;
  std::vector<SweepRun> runs;
  std::vector<SweepSummary> summaries;
  std::vector<SwitchCorrelation> correlations;
};

/// Quantizes and scores every model, budget, variant and seed of the grid, and writes CSV, JSON and a page.
SweepResult run_sweep(const SweepOptions& options);

}  // namespace chmc
