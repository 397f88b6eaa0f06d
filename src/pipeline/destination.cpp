#include "pipeline/destination.h"

#include <unistd.h>

#include <algorithm>
#include <ranges>
#include <regex>
#include <utility>

#include "base/check.h"
#include "chmc/runtime.h"
#include "pipeline/work_folder.h"

namespace chmc {
namespace {

fs::path nearest_existing(fs::path path) {
  while (!fs::exists(path)) path = path.parent_path();
  return path;
}

/// With links resolved in all but the last part, which is what a rename would replace.
fs::path located(const fs::path& path) {
  fs::path whole = fs::absolute(path);
  while (!whole.has_filename() && whole.has_relative_path()) whole = whole.parent_path();
  if (whole.filename() == "." || whole.filename() == "..") return fs::weakly_canonical(whole);
  return fs::weakly_canonical(whole.parent_path()) / whole.filename();
}

bool holds(const fs::path& outer, const fs::path& inner) {
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

bool is_shard_of(const fs::path& entry, const fs::path& output) {
  static const std::regex numbers("-[0-9]{5}-of-[0-9]{5}");
  const std::string stem = entry.stem().string();
  return format_kind(output) == FormatKind::kGguf && format_kind(entry) == FormatKind::kGguf &&
         stem.starts_with(output.stem().string()) &&
         std::regex_match(stem.substr(output.stem().string().size()), numbers);
}

}  // namespace

Destination::Destination(const std::string& output, bool force, std::vector<fs::path> inputs)
    : force_(force), inputs_(std::move(inputs)) {
  if (output.empty()) refuse("the output has no name");
  path_ = located(output);
  const fs::path folder = nearest_existing(path_.parent_path());
  if (!fs::is_directory(folder) || access(folder.c_str(), W_OK) != 0) {
    refuse("cannot write {}: {} is not a folder that can be written to", output, folder.string());
  }
  std::erase_if(inputs_, [](const fs::path& input) { return input.empty() || !fs::exists(input); });
  replaced();
}

std::vector<fs::path> Destination::replaced() const {
  std::vector<fs::path> taken;
  if (!fs::exists(path_.parent_path())) return taken;
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(path_.parent_path()), {})) {
    if (entry == path_ || is_shard_of(entry, path_)) taken.push_back(entry);
  }
  for (const fs::path& entry : taken) {
    for (const fs::path& input : inputs_) {
      if (holds(entry, located(input)) || holds(fs::weakly_canonical(entry), fs::canonical(input))) {
        refuse("writing {} would destroy the input {}", entry.string(), input.string());
      }
    }
    const bool is_folder = fs::is_directory(fs::symlink_status(entry));
    if (is_folder && holds(entry, fs::current_path()))
      refuse("{} holds the current folder, and cannot be replaced", entry.string());
    if (is_folder && fs::is_empty(entry)) continue;
    if (!force_) refuse("{} exists; add --force to replace it", entry.string());
    const auto is_weights = [](const fs::path& file) { return file.extension() == ".safetensors"; };
    if (is_folder &&
        !(fs::exists(entry / "config.json") && std::ranges::any_of(fs::directory_iterator(entry), is_weights))) {
      refuse("{} is a folder with something other than a model in it; even --force does not replace that",
             entry.string());
    }
  }
  return taken;
}

Destination::Written Destination::write(const Format& format, const StoredModel& model,
                                        const std::function<void(const fs::path&)>& inspect) const {
  // Named after the output, so that a rerun clears away what a killed run staged.
  const WorkFolder stage(path_.parent_path() / fmt::format(".{}.new", path_.filename().string()));
  const int64_t bytes = format.write(model, stage.scratch() / path_.filename());
  std::vector<fs::path> staged(fs::directory_iterator(stage.scratch()), {});
  std::ranges::sort(staged);
  if (inspect) inspect(staged.front());

  const TemporaryFolder discarded(stage.scratch());
  for (const fs::path& old : replaced()) fs::rename(old, discarded / old.filename());
  // The first shard is the one that gets opened, so it comes last.
  for (const fs::path& part : staged | std::views::reverse) fs::rename(part, path_.parent_path() / part.filename());
  return {.path = path_.parent_path() / staged.front().filename(), .bytes = bytes};
}

void Destination::write(std::string_view contents) const {
  fs::create_directories(path_.parent_path());
  replaced();
  write_file(path_, contents);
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
  const fs::path place = nearest_existing(fs::absolute(path));
  const auto available = static_cast<int64_t>(fs::space(place).available);
  if (available < bytes) {
    fail("the disk is too full: {} has {} free, and this needs about {}", place.string(), size_text(available),
         size_text(bytes));
  }
}

}  // namespace chmc
