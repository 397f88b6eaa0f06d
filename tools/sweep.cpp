#include "chmc/sweep.h"

#include <fmt/format.h>

#include <algorithm>

#include "experiment/reports.h"
#include "shared/results.h"

namespace chmc::tools {
namespace {

std::string in_columns(Table table) {
  table.rows.insert(table.rows.begin(), table.headings);
  std::vector<std::string> lines(table.rows.size());
  for (size_t column = 0; column < table.headings.size(); ++column) {
    size_t width = 0;
    for (const auto& row : table.rows) width = std::max(width, row[column].size());
    for (size_t row = 0; row < lines.size(); ++row)
      lines[row] += fmt::format("{:<{}}", table.rows[row][column], width + 2);
  }
  std::string text;
  for (const std::string& line : lines) text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  return text;
}

}  // namespace
}  // namespace chmc::tools

int main(int argc, char** argv) {
  using namespace chmc;
  SweepOptions options;
  tools::Tool tool("chmc-sweep", "Compares recipes and settings at equal bits, over several seeds and models.",
                   "  chmc-sweep configs/sweeps/study.json -o study --calibration wiki.valid.raw\n"
                   "  chmc-sweep grid.json -o results --shard $SLURM_ARRAY_TASK_ID/8",
                   options.runtime);
  tool.required("GRID", options.grid, R"(A JSON file, such as {"models": ["org/name"], "recipes": ["fast", "best"]})");
  tool.required("-o,--output", options.output,
                "A folder for CSV, JSON and a page. Runs that it holds are not repeated");
  tool.option("--shard", "I/N", options.shard, "Do only every N-th run; I counts from 0 or from 1");
  tool.flag("--force", options.force, "Replace files of the same names in a folder that holds no sweep");
  tool.section("In place of the grid's");
  tool.path("--model", "MODEL", options.models, "May be repeated");
  tool.path("--calibration", "FILE", options.calibration_file, "The calibration text");
  tool.path("--text", "FILE", options.text_file, "The text that is scored");
  tool.section("Resources");
  tool.size("--max-memory", [&](int64_t bytes) { options.max_memory = bytes; }, "As for chmc-quantize");
  tool.path("--work-dir", "DIR", options.work_folder, "Work here, and keep what the runs share afterwards");
  return tool.run(argc, argv, [&] {
    const SweepResult result = run_sweep(options);
    tools::Outcome outcome{.json = sweep_json(result)};
    for (const auto& [heading, table] : sweep_tables(result))
      outcome.text += heading + "\n" + tools::in_columns(table) + "\n";
    outcome.text += tools::fact("runs done", fmt::format("{} of {}", result.runs.size(), result.planned_runs)) +
                    tools::fact("wrote", options.output);
    return outcome;
  });
}
