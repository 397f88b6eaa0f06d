#include "pipeline/work_folder.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <unistd.h>

#include <regex>
#include <utility>
#include <vector>

#include "base/check.h"

namespace chmc {

WorkFolder::WorkFolder(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) refuse("cannot create the work folder {}: {}", path_.string(), error.message());
  lock_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(lock_);
    refuse("another run is using the work folder {}", path_.string());
  }
  fs::remove_all(scratch());
  fs::create_directory(scratch());
}

WorkFolder::~WorkFolder() {
  std::error_code ignored;
  fs::remove_all(scratch(), ignored);
  rmdir(path_.c_str());  // Only if nothing is left in it.
  close(lock_);
}

fs::path WorkFolder::entry(std::string_view kind, const Json& depends_on) const {
  return path_ / fmt::format("chmc-{}-{}", kind, digest(json_line(depends_on)));
}

fs::path WorkFolder::run_folder(const Json& depends_on) {
  run_folder_ = entry("run", depends_on);
  if (!fs::exists(run_folder_) && !entries("chmc-run-").empty()) {
    spdlog::warn("the unfinished work in {} is for another model, text, build or options, so this run starts afresh",
                 path_.string());
  }
  fs::create_directory(run_folder_);
  return run_folder_;
}

void WorkFolder::clear(bool keep_reusable) const {
  for (const fs::path& path : entries("chmc-")) {
    if (!keep_reusable || path == run_folder_) fs::remove_all(path);
  }
}

std::vector<fs::path> WorkFolder::entries(std::string_view prefix) const {
  static const std::regex ours(R"(chmc-[a-z]+-[0-9a-f]{32}(\.[0-9]+\.unfinished)?)");
  std::vector<fs::path> paths(fs::directory_iterator(path_), {});
  std::erase_if(paths, [&](const fs::path& path) {
    const std::string name = path.filename().string();
    return !name.starts_with(prefix) || !std::regex_match(name, ours);
  });
  return paths;
}

}  // namespace chmc
