#include "pipeline/output_place.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/check.h"

namespace chmc {

fs::path located(const fs::path& path) {
  fs::path whole = fs::absolute(path);
  while (!whole.has_filename() && whole.has_relative_path()) whole = whole.parent_path();
  if (whole.filename() == "." || whole.filename() == "..") return located(fs::weakly_canonical(whole));
  return fs::weakly_canonical(whole.parent_path()) / whole.filename();
}

fs::path landing_place(const std::string& output) {
  constexpr int kMostLinks = 40;
  constexpr size_t kLongestName = 200;  // of the usual 255; the rest is for shards' numbers and unfinished files
  if (output.empty()) refuse("the output has no name");
  for (const fs::path& part : fs::path(output)) {
    if (part.native().size() > kLongestName) refuse("the output's name is longer than {} bytes", kLongestName);
  }
  try {
    fs::path place = located(output);
    for (int links = 0; fs::is_symlink(place); ++links) {
      if (links == kMostLinks) refuse("cannot write {}: its links go round in a circle", output);
      place = located(place.parent_path() / fs::read_symlink(place));
      if (!fs::is_directory(place.parent_path())) {
        refuse("cannot write {}: it is a link into {}, which is missing", output, place.parent_path().string());
      }
    }
    return place;
  } catch (const fs::filesystem_error& error) {
    refuse("cannot write {}: {}", output, error.code().message());
  }
}

fs::path nearest_existing(fs::path path) {
  while (!fs::exists(fs::symlink_status(path))) path = path.parent_path();
  return path;
}

// Permissions do not tell of quotas, of servers that distrust root, or of special file systems; a trial does.
void check_writable(const fs::path& folder) {
  try {
    const TemporaryFolder trial(nearest_existing(folder));
  } catch (const Error& error) {
    refuse("the output cannot be written: {}", error.what());
  }
}

void check_replaceable(const fs::path& file) {
  struct statx status{};
  if (statx(AT_FDCWD, file.c_str(), AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_UID, &status) != 0) return;
  if (!S_ISREG(status.stx_mode) && !S_ISLNK(status.stx_mode)) {
    refuse("{} is {}; even --force does not replace that", file.string(),
           S_ISDIR(status.stx_mode) ? "a folder" : "a device or a pipe");
  }
  if ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
    refuse("{} is a mounted file, and cannot be replaced; mount its folder instead", file.string());
  }
  struct stat folder{};
  const bool is_guarded = stat(file.parent_path().c_str(), &folder) == 0 && (folder.st_mode & S_ISVTX) != 0 &&
                          geteuid() != 0 && geteuid() != status.stx_uid && geteuid() != folder.st_uid;
  if (is_guarded || (status.stx_attributes & (STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND)) != 0) {
    refuse("{} is protected, or another user's, and cannot be replaced", file.string());
  }
}

bool has_room_beside(const fs::path& folder) {
  try {
    const TemporaryFolder inside(folder);
    const TemporaryFolder beside(folder.parent_path());
    return folder.has_filename() && rename(inside.path().c_str(), beside.path().c_str()) == 0;
  } catch (const Error&) {
    return false;
  }
}

void check_not_input(const fs::path& entry, const std::vector<fs::path>& inputs) {
  for (const fs::path& input : inputs) {
    std::error_code missing;
    const fs::path real = fs::canonical(input, missing);
    if (!missing && (entry == located(input) || entry == real)) {
      refuse("writing {} would destroy the input {}", entry.string(), input.string());
    }
  }
}

bool lies_within(const fs::path& inner, const fs::path& outer) {
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

}  // namespace chmc
