#include "pipeline/destination.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "chmc/runtime.h"
#include "hub/hub.h"
#include "pipeline/old_model.h"
#include "pipeline/output_name.h"
#include "pipeline/output_place.h"
#include "pipeline/replacement.h"
#include "pipeline/work_folder.h"

namespace chmc {
namespace {

constexpr std::string_view kStagePurpose = "new";
constexpr std::string_view kShelterPurpose = "replaced-by-chmc";

[[noreturn]] void refuse_unforced(const fs::path& taken) {
  refuse("{} exists; add --force to replace it", taken.string());
}

void sync_with_contents(const fs::path& path) {
  if (fs::is_directory(path)) {
    for (const fs::path& entry : fs::directory_iterator(path)) sync_with_contents(entry);
  }
  sync_to_disk(path);
}

/// Names what stays in the folder and might be taken for part of the new model.
void warn_of_strays(const fs::path& folder, const std::vector<fs::path>& old, const fs::path& staged) {
  for (const fs::path& entry : visible_entries(folder)) {
    if (std::ranges::count(old, entry) > 0 || fs::exists(staged / entry.filename())) continue;
    if (entry.extension() == ".safetensors") {
      spdlog::warn("{} is not the old model's, and is kept; move it away for vLLM, which reads every such file",
                   entry.string());
    } else if (is_side_file(entry.filename().string())) {
      spdlog::warn("{} is kept, though it did not come with the new model", entry.string());
    }
  }
}

}  // namespace

Destination::Destination(const std::string& output, bool force, std::vector<fs::path> inputs)
    : place_(landing_place(output)),
      path_(located(output)),
      is_folder_(format_kind(path_) == FormatKind::kFolder),
      force_(force),
      inputs_(std::move(inputs)) {
  check_not_input(place_, inputs_);
  for (const fs::path& input : inputs_) {
    if (is_folder_ && fs::is_regular_file(place_) && fs::is_directory(input) &&
        lies_within(place_, fs::canonical(input))) {
      refuse("writing {} would destroy the input {}", output, input.string());
    }
  }
  check_model_name(output);
  works_inside_ = is_folder_ && fs::is_directory(place_) && !has_room_beside(place_);
  is_folder_ ? check_folder_place() : check_file_place();
  replaced();
}

void Destination::check_file_place() const {
  // Such as a blob of the hub's cache, whose name is its checksum.
  if (format_kind(place_) != format_kind(path_)) {
    refuse("{} is a link to {}, which is not named as a {} file; remove the link, or name another output",
           path_.string(), place_.string(), path_.extension().string());
  }
  check_writable(place_.parent_path());
}

void Destination::check_folder_place() const {
  if (fs::exists(place_) && !fs::is_directory(place_)) {
    refuse("{} is a file, and the output is a folder; even --force does not replace that", path_.string());
  }
  check_writable(place_);
  const std::vector<fs::path> entries = visible_entries(place_);
  if (entries.empty()) return;
  const bool was_stopped = fs::exists(side_path(kShelterPurpose));
  if (!was_stopped && !holds_model(place_) && !std::ranges::all_of(entries, is_document)) {
    refuse("{} is a folder with something other than a model in it; even --force does not write there", path_.string());
  }
  if (!force_) refuse_unforced(path_);
  if (fs::exists(place_ / "adapter_config.json")) {
    refuse("{} holds an adapter, which transformers would put on the new model; move adapter_config.json away",
           path_.string());
  }
}

fs::path Destination::default_work_path() const {
  return works_inside_ ? side_path("work") : fs::path(place_.string() + ".work");
}

fs::path Destination::side_path(std::string_view purpose) const {
  if (works_inside_) return place_ / fmt::format(".chmc.{}", purpose);
  return place_.parent_path() / fmt::format(".{}.{}", place_.filename().string(), purpose);
}

std::vector<fs::path> Destination::replaced() const {
  std::vector<fs::path> old = is_folder_ ? files_of_model_folder(place_) : files_of_model_file(place_);
  for (const fs::path& file : old) {
    check_not_input(file, inputs_);
    check_replaceable(file);
    if (!force_) refuse_unforced(file);
  }
  return old;
}

Destination::Written Destination::write(const Format& format, const StoredModel& model,
                                        const std::function<void(const fs::path&)>& inspect) const {
  // Named after the output, so that a rerun clears away what a killed run staged.
  const WorkFolder stage(side_path(kStagePurpose));
  const int64_t bytes = format.write(model, stage.scratch() / place_.filename());
  std::vector<fs::path> staged(fs::directory_iterator(stage.scratch()), {});
  std::ranges::sort(staged);
  if (inspect) inspect(staged.front());
  for (const fs::path& part : staged) sync_with_contents(part);

  const std::vector<fs::path> old = replaced();
  Replacement replacement(side_path(kShelterPurpose));
  if (is_folder_ && fs::exists(place_)) {
    warn_of_strays(place_, old, staged.front());
    replacement.plan_folder(old, staged.front(), place_);
  } else {
    replacement.plan_files(old, staged, place_.parent_path());
  }
  replacement.carry_out();
  const fs::path first = place_.parent_path() / staged.front().filename();
  return {.path = first == place_ ? path_ : first, .bytes = bytes};
}

FileDestination::FileDestination(const std::string& output, bool force, const std::vector<fs::path>& inputs)
    : place_(landing_place(output)) {
  check_not_input(place_, inputs);
  check_writable(place_.parent_path());
  check_replaceable(place_);
  if (!force && fs::exists(place_)) refuse_unforced(output);
}

void FileDestination::write(std::string_view contents) const {
  fs::create_directories(place_.parent_path());
  write_lasting_file(place_, contents);
}

std::vector<fs::path> paths_of(const Model& model, const std::string& name) {
  std::vector<fs::path> paths = model.files;
  paths.emplace_back(name);
  if (fs::is_directory(name)) {
    paths.push_back(fs::path(name) / "config.json");
    for (const auto& [file, contents] : model.side_files) paths.push_back(fs::path(name) / file);
  }
  return paths;
}

void check_disk_space(const fs::path& path, int64_t bytes) {
  const fs::path place = nearest_existing(fs::weakly_canonical(fs::absolute(path)));
  const auto available = static_cast<int64_t>(fs::space(place).available);
  if (available < bytes) {
    fail("the disk is too full: {} has {} free, and this needs about {}", place.string(), size_text(available),
         size_text(bytes));
  }
}

}  // namespace chmc
