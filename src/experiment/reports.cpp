#include "experiment/reports.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <span>

namespace chmc {
namespace {

/// Named values in the order of a CSV file's columns.
using Row = std::vector<std::pair<std::string, Json>>;

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

/// An end of the confidence interval: -1 for the lower, 1 for the upper.
Json bound(const Spread& spread, int side) {
  return spread.margin ? Json(spread.mean + (side * *spread.margin)) : Json();
}

Row row_of(const SweepRun& run) {
  const RunFigures& figures = run.figures;
  return {{"model", run.cell.model},
          {"budget", run.cell.budget},
          {"variant", run.cell.variant},
          {"seed", run.seed},
          {"bpw", figures.bpw},
          {"file_bytes", figures.file_bytes},
          {"perplexity", figures.perplexity},
          {"reference_perplexity", figures.reference_perplexity},
          {"perplexity_ratio", figures.perplexity_ratio()},
          {"kl", or_null(figures.kl)},
          {"seconds", figures.seconds}};
}

Row row_of(const SweepSummary& summary) {
  const PairedComparison paired = summary.against_baseline.value_or(PairedComparison());
  return {{"model", summary.cell.model},
          {"budget", summary.cell.budget},
          {"variant", summary.cell.variant},
          {"bpw", summary.bpw},
          {"over_budget", summary.over_budget},
          {"seeds", summary.loss.count},
          {"mean", summary.loss.mean},
          {"deviation", or_null(summary.loss.deviation)},
          {"low", bound(summary.loss, -1)},
          {"high", bound(summary.loss, 1)},
          {"pairs", paired.difference.count},
          {"wins", paired.wins},
          {"difference", summary.against_baseline ? Json(paired.difference.mean) : Json()},
          {"difference_low", bound(paired.difference, -1)},
          {"difference_high", bound(paired.difference, 1)},
          {"p_value", or_null(paired.p_value)}};
}

Row row_of(const SwitchCorrelation& entry) {
  return {{"switch", entry.name}, {"runs", entry.runs}, {"correlation", or_null(entry.correlation)}};
}

/// A spreadsheet would run text that opens like a formula, unless an apostrophe comes first.
std::string csv_cell(const Json& value) {
  if (!value.is_string()) return value.is_null() ? "" : value.dump();
  const auto& text = value.get_ref<const std::string&>();
  const size_t opening = text.find_first_of("=+-@\t\r\n");
  std::string cell = opening != std::string::npos && opening == text.find_first_not_of(' ') ? "\"'" : "\"";
  for (const char character : text) cell.append(character == '"' ? 2 : 1, character);
  return cell + '"';
}

template <typename Item>
std::string csv_of(const std::vector<Item>& items) {
  std::string csv;
  const auto add_line = [&](const Row& row, bool names) {
    for (const auto& [name, value] : row) csv.append(names ? name : csv_cell(value)).push_back(',');
    csv.back() = '\n';
  };
  add_line(row_of(Item()), /*names=*/true);
  for (const Item& item : items) add_line(row_of(item), /*names=*/false);
  return csv;
}

template <typename Item>
Json json_of(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) {
    Json& object = list.emplace_back();
    for (const auto& [name, value] : row_of(item)) object[name] = value;
  }
  return list;
}

/// The summaries of one model at one budget.
using Group = std::span<const SweepSummary>;

std::vector<Group> groups_of(Group summaries) {
  std::vector<Group> groups;
  while (!summaries.empty()) {
    const SweepCell& first = summaries[0].cell;
    const auto end = std::ranges::find_if(summaries, [&](const SweepSummary& summary) {
      return summary.cell.model != first.model || summary.cell.budget != first.budget;
    });
    groups.emplace_back(summaries.begin(), end);
    summaries = {end, summaries.end()};
  }
  return groups;
}

std::string heading_of(Group group) {
  return fmt::format("{} within {} bits per weight", group[0].cell.model, group[0].cell.budget);
}

std::string metric_name(const SweepResult& result) { return result.metric == "kl" ? "KL" : "perplexity ratio"; }

std::string shown(std::optional<double> value, int digits) { return value ? with_digits(*value, digits) : ""; }

std::string with_margin(const Spread& spread, int digits) {
  return shown(spread.mean, digits) + (spread.margin ? " ± " + shown(spread.margin, 2) : "");
}

Table table_of(Group group, const SweepResult& result) {
  Table table{.headings = {"variant", "bits", "seeds", metric_name(result), "deviation", "less baseline", "p", "wins"}};
  for (const SweepSummary& summary : group) {
    const auto& paired = summary.against_baseline;
    const std::string unpaired = summary.cell.variant == result.baseline ? "baseline" : "";
    table.rows.push_back(
        {summary.cell.variant, fmt::format("{:.4f}{}", summary.bpw, summary.over_budget ? " (over)" : ""),
         std::to_string(summary.loss.count), with_margin(summary.loss, 5), shown(summary.loss.deviation, 2),
         paired ? with_margin(paired->difference, 3) : unpaired, paired ? shown(paired->p_value, 2) : "",
         paired ? fmt::format("{} of {}", paired->wins, paired->difference.count) : ""});
  }
  return table;
}

constexpr const char* kSwitchesHeading = "Switches and beating the baseline";

Table table_of(const std::vector<SwitchCorrelation>& correlations) {
  Table table{.headings = {"switch", "runs", "correlation"}};
  for (const SwitchCorrelation& entry : correlations) {
    table.rows.push_back({entry.name, std::to_string(entry.runs),
                          entry.correlation ? fmt::format("{:+.2f}", *entry.correlation) : "undefined"});
  }
  return table;
}

PlotPoint row_in_plot(const SweepSummary& summary, const Spread& spread) {
  return {.x = spread.mean, .error = spread.margin.value_or(0), .label = summary.cell.variant};
}

void add_plots(Page& page, Group group, const SweepResult& result) {
  constexpr double kFurthest = 3;  // times the baseline's loss; a variant beyond would flatten all the others
  const double lossless = result.metric == "kl" ? 0 : 1;
  RowPlot means{
      .title = "Mean " + metric_name(result),
      .x_label = metric_name(result),
      .reading = "Further left is better. Bars are 95% confidence intervals, and the dashed line is the baseline."};
  RowPlot gaps{.title = "Less the baseline, seed by seed",
               .x_label = "difference in " + metric_name(result),
               .reading =
                   "A variant whose whole bar lies left of the dashed line beats the baseline. A bar that crosses it "
                   "settles nothing.",
               .level = 0};
  for (const SweepSummary& summary : group) {
    if (summary.cell.variant == result.baseline) means.level = summary.loss.mean;
  }
  std::vector<std::string> beyond;
  for (const SweepSummary& summary : group) {
    if (means.level > lossless && summary.loss.mean - lossless > kFurthest * (*means.level - lossless)) {
      beyond.push_back(summary.cell.variant);
      continue;
    }
    means.rows.push_back(row_in_plot(summary, summary.loss));
    if (summary.against_baseline) gaps.rows.push_back(row_in_plot(summary, summary.against_baseline->difference));
  }
  if (!beyond.empty()) means.reading += fmt::format(" Far to the right of both plots: {}.", fmt::join(beyond, "; "));
  page.plot_rows(means);
  if (!gaps.rows.empty()) page.plot_rows(gaps);
}

std::string page_of(const SweepResult& result) {
  Page page("chmc-sweep");
  page.sentence(fmt::format(
      "{} of {} runs are done. The baseline is {}. ± gives the 95% confidence interval of a mean over seeds, and p "
      "comes from a paired t-test against the baseline, not corrected for the number of variants.",
      result.runs.size(), result.planned_runs, result.baseline));
  for (const Group group : groups_of(result.summaries)) {
    page.section(heading_of(group));
    page.table(table_of(group, result));
    add_plots(page, group, result);
  }
  if (result.correlations.empty()) return page.html();
  page.section(kSwitchesHeading);
  page.sentence(
      "Above 0, the runs with the switch on, or higher, beat the baseline more often than the rest. Switches that the "
      "grid changes together share the credit. Variants over the budget are left out. A correlation is undefined if "
      "all runs win or none does.");
  page.table(table_of(result.correlations));
  return page.html();
}

}  // namespace

Json sweep_json(const SweepResult& result) {
  return {{"metric", result.metric},
          {"baseline", result.baseline},
          {"planned_runs", result.planned_runs},
          {"runs", json_of(result.runs)},
          {"summary", json_of(result.summaries)},
          {"correlations", json_of(result.correlations)}};
}

std::map<std::string, std::string> sweep_files(const SweepResult& result) {
  return {{"runs.csv", csv_of(result.runs)},
          {"summary.csv", csv_of(result.summaries)},
          {"correlations.csv", csv_of(result.correlations)},
          {"results.json", pretty_json(sweep_json(result))},
          {"report.html", page_of(result)}};
}

std::vector<std::pair<std::string, Table>> sweep_tables(const SweepResult& result) {
  std::vector<std::pair<std::string, Table>> tables;
  for (const Group group : groups_of(result.summaries)) tables.emplace_back(heading_of(group), table_of(group, result));
  if (!result.correlations.empty()) tables.emplace_back(kSwitchesHeading, table_of(result.correlations));
  return tables;
}

}  // namespace chmc
