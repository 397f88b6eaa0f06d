#include "pipeline/journal.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/workers.h"
#include "calibration/sealed.h"

namespace chmc {

Journal::Journal(fs::path folder, const Architecture& architecture, MatrixRounder& rounder)
    : folder_(std::move(folder)), rounder_(rounder) {
  for (const TensorSpec& spec : architecture.tensors()) tensors_[spec.block].push_back(spec);
}

fs::path Journal::record_of(int64_t block) const {
  return folder_ / (block < 0 ? "tables" : fmt::format("block-{}", block));
}

bool Journal::adopt(int64_t block) {
  const std::vector<TensorSpec>& tensors = tensors_.at(block);
  const std::optional<SafetensorsReader> file = open_sealed(record_of(block));
  const bool follows = file && file->metadata().at("after") == seals_.back();
  const Json entries = follows ? Json::parse(file->metadata().at("tensors")) : Json();
  const auto is_intact = [&](const TensorSpec& spec) {
    return !entries.contains(spec.name) || rounder_.store().adopt(spec, entries[spec.name].at("seal"));
  };
  if (!workers().all(follows && std::ranges::all_of(tensors, is_intact)) || !file) {
    for (const TensorSpec& spec : tensors) rounder_.store().forget(spec);
    return false;
  }
  for (const TensorSpec& spec : tensors) {
    if (entries.contains(spec.name)) rounder_.adopt(spec, entries[spec.name].at("account"));
  }
  seals_.push_back(seal_of(*file));
  return true;
}

void Journal::record(int64_t block) {
  Json entries = Json::object();
  for (const TensorSpec& spec : tensors_.at(block)) {
    if (rounder_.store().has(spec))
      entries[spec.name] = {{"seal", rounder_.store().seal(spec)}, {"account", rounder_.account_of(spec)}};
  }
  seals_.push_back(save_sealed(record_of(block), {}, {{"after", seals_.back()}, {"tensors", entries.dump()}}));
  workers().meet();
}

void Journal::offer_bookmark(const Streams& streams) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  if (start < bookmark_due_) return;
  streams.save(folder_ / "bookmark", {{"after", seals_.back()}});
  bookmark_due_ = start + (20 * (Clock::now() - start));
}

bool Journal::restore_bookmark(Streams& streams) const {
  const std::optional<SafetensorsReader> file = open_sealed(folder_ / "bookmark");
  if (!file || std::ranges::count(seals_, file->metadata().at("after")) == 0) return false;
  streams.restore(*file);
  return true;
}

}  // namespace chmc
