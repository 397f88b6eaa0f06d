#include "experiment/records.h"

#include <algorithm>

#include "base/check.h"
#include "base/json.h"

namespace chmc {
namespace {

constexpr int64_t kMostRecordBytes = 4096;

/// JSON has no infinity, and the statistics take squares.
double bounded(double perplexity) { return std::min(perplexity, 1e100); }

template <typename Convert>
auto read_record(const fs::path& file, const Convert& convert) {
  try {
    return convert(Json::parse(read_file(file, kMostRecordBytes)));
  } catch (const Json::exception&) {
    refuse("{} is damaged; delete it to measure it again", file.string());
  }
}

RunFigures figures_of(const Json& record) {
  return {.bpw = record.at("bpw"),
          .file_bytes = record.at("file_bytes"),
          .perplexity = record.at("perplexity"),
          .reference_perplexity = record.at("reference_perplexity"),
          .kl = record.contains("kl") ? std::optional(record["kl"].get<double>()) : std::nullopt,
          .seconds = record.at("seconds")};
}

}  // namespace

std::optional<RunFigures> Records::find(const std::string& key) const {
  const fs::path file = folder_ / (key + ".json");
  if (!fs::exists(file)) return std::nullopt;
  return read_record(file, figures_of);
}

void Records::keep(const std::string& key, const RunFigures& figures) const {
  Json record{{"bpw", figures.bpw},
              {"file_bytes", figures.file_bytes},
              {"perplexity", bounded(figures.perplexity)},
              {"reference_perplexity", bounded(figures.reference_perplexity)},
              {"seconds", figures.seconds}};
  if (figures.kl) record["kl"] = *figures.kl;
  write_lasting_file(folder_ / (key + ".json"), pretty_json(record));
}

double Records::reference_perplexity(const std::string& key, const std::function<double()>& measure) const {
  const fs::path file = folder_ / ("reference-" + key + ".json");
  if (!fs::exists(file)) write_lasting_file(file, pretty_json({{"perplexity", bounded(measure())}}));
  return read_record(file, [](const Json& record) { return record.at("perplexity").get<double>(); });
}

}  // namespace chmc
