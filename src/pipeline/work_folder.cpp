#include "pipeline/work_folder.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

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

fs::path WorkFolder::run_folder(const Json& depends_on) const {
  fs::path folder = entry("run", depends_on);
  if (remove_entries("chmc-run-", folder) > 0) {
    spdlog::warn("the model, the text or the options have changed since the unfinished run, so it starts afresh");
  }
  fs::create_directory(folder);
  return folder;
}

void WorkFolder::clear(bool keep_reusable) const { remove_entries(keep_reusable ? "chmc-run-" : "chmc-"); }

int WorkFolder::remove_entries(std::string_view prefix, const fs::path& spared) const {
  static const std::regex ours(R"(chmc-[a-z]+-[0-9a-f]{32}(\.[0-9]+\.unfinished)?)");
  int removed = 0;
  for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(path_), {})) {
    const std::string name = path.filename().string();
    if (path == spared || !name.starts_with(prefix) || !std::regex_match(name, ours)) continue;
    fs::remove_all(path);
    ++removed;
  }
  return removed;
}

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace chmc
