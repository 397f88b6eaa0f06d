#include "experiment/earlier_results.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <utility>

#include "experiment/reports.h"
#include "pipeline/work_folder.h"

namespace chmc {

EarlierResults::EarlierResults(fs::path folder) : folder_(std::move(folder)) {
  for (const auto& [name, contents] : sweep_files({})) {
    if (fs::exists(folder_ / name)) files_[name] = read_file(folder_ / name);
  }
}

void EarlierResults::keep_unless_within(const SweepResult& present) const {
  const auto found = files_.find("results.json");
  if (found == files_.end()) return;
  const Json earlier = Json::parse(found->second, nullptr, /*allow_exceptions=*/false);
  if (!earlier.contains("runs")) return;
  const Json runs = sweep_json(present)["runs"];
  const std::set<Json> known(runs.begin(), runs.end());
  const auto lost = std::ranges::count_if(earlier["runs"], [&](const Json& run) { return !known.contains(run); });
  const fs::path copy = folder_ / "earlier" / digest(found->second).substr(0, 8);
  if (lost == 0) return;
  fs::create_directories(copy);
  for (const auto& [name, contents] : files_) {
    if (!fs::exists(copy / name)) write_lasting_file(copy / name, contents);
  }
  spdlog::warn("{} of the stored runs are of another build, other inputs or another grid; those results are now in {}",
               lost, copy.string());
}

}  // namespace chmc
