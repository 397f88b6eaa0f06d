#include "experiment/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <boost/math/statistics/bivariate_statistics.hpp>
#include <boost/math/statistics/t_test.hpp>
#include <boost/math/statistics/univariate_statistics.hpp>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace chmc {
namespace {

using Values = std::vector<double>;

bool varies(const Values& values) { return std::ranges::adjacent_find(values, std::not_equal_to()) != values.end(); }

Spread spread_of(const Values& values) {
  const auto count = static_cast<double>(values.size());
  Spread spread{.count = std::ssize(values), .mean = boost::math::statistics::mean(values)};
  if (count < 2) return spread;
  const double variance = boost::math::statistics::sample_variance(values);
  spread.deviation = std::sqrt(variance);
  spread.margin = quantile(boost::math::students_t(count - 1), 0.975) * std::sqrt(variance / count);
  return spread;
}

PairedComparison compare(const Values& differences) {
  PairedComparison comparison{.difference = spread_of(differences),
                              .wins = std::ranges::count_if(differences, [](double value) { return value < 0; })};
  if (varies(differences)) comparison.p_value = boost::math::statistics::one_sample_t_test(differences, 0.0).second;
  return comparison;
}

/// One for each run that is compared with the baseline at equal bits.
struct Contests {
  std::vector<const Json*> keys;
  Values wins;  // 1 or 0
};

double number_or_flag(const Json& value) { return value.is_number() ? value.get<double>() : value == true ? 1 : 0; }

std::vector<SwitchCorrelation> correlate(const Contests& contests) {
  std::vector<SwitchCorrelation> correlations;
  const auto add = [&](const std::string& name, const std::string& key, const auto& as_number) {
    Values values;
    for (const Json* keys : contests.keys) values.push_back(as_number(keys->at(key)));
    if (!varies(values)) return;
    correlations.push_back({.name = name, .runs = std::ssize(values)});
    if (varies(contests.wins))
      correlations.back().correlation = boost::math::statistics::correlation_coefficient(values, contests.wins);
  };
  if (contests.keys.empty()) return correlations;
  for (const auto& [key, example] : contests.keys[0]->items()) {
    if (!example.is_string()) {
      add(key, key, number_or_flag);
      continue;
    }
    std::set<std::string> texts;
    for (const Json* keys : contests.keys) texts.insert(keys->at(key).get<std::string>());
    for (const std::string& text : texts)
      add((key + "=").append(text), key, [&](const Json& value) { return value == text ? 1 : 0; });
  }
  return correlations;
}

using BySeed = std::map<uint64_t, RunFigures>;

SweepSummary summarise_cell(const SweepCell& cell, const Json& keys, const BySeed& runs, const BySeed& baseline,
                            Contests& contests) {
  SweepSummary summary{.cell = cell};
  Values losses;
  Values differences;
  for (const auto& [seed, figures] : runs) {
    summary.bpw = std::max(summary.bpw, figures.bpw);
    losses.push_back(figures.loss());
    if (&runs != &baseline && baseline.contains(seed)) differences.push_back(figures.loss() - baseline.at(seed).loss());
  }
  summary.over_budget = summary.bpw > cell.budget + 1e-9;
  summary.loss = spread_of(losses);
  if (!differences.empty()) summary.against_baseline = compare(differences);
  if (summary.over_budget) return summary;
  for (const double difference : differences) {
    contests.keys.push_back(&keys);
    contests.wins.push_back(difference < 0 ? 1 : 0);
  }
  return summary;
}

}  // namespace

SweepResult summarise_runs(const Design& design, std::vector<SweepRun> runs) {
  std::map<std::tuple<std::string, double, std::string>, BySeed> cells;
  for (const SweepRun& run : runs) cells[{run.cell.model, run.cell.budget, run.cell.variant}][run.seed] = run.figures;
  SweepResult result{.metric = design.metric, .baseline = design.baseline, .runs = std::move(runs)};
  Contests contests;
  for (const std::string& model : design.models) {
    for (const double budget : design.budgets) {
      for (const Variant& variant : design.variants) {
        result.planned_runs += std::ssize(design.seeds);
        const BySeed& own = cells[{model, budget, variant.name}];
        if (own.empty()) continue;
        result.summaries.push_back(summarise_cell({model, budget, variant.name}, variant.keys, own,
                                                  cells[{model, budget, design.baseline}], contests));
      }
    }
  }
  result.correlations = correlate(contests);
  return result;
}

}  // namespace chmc
