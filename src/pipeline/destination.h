#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/files.h"
#include "format/format.h"

namespace chmc {

/// Where a model goes. It appears whole or not at all, and replaces only an older model's own files.
class Destination {
 public:
  /// Refuses at once a name of another kind of file, a place that cannot be written, one of the job's `inputs`, and a
  /// place that is taken: without `force` by anything, and with it by something other than a model.
  Destination(const std::string& output, bool force, std::vector<fs::path> inputs);

  /// Absolute. It may be a link, which is then written through.
  const fs::path& path() const { return path_; }
  /// OUTPUT.work, on the output's disk; or a hidden folder inside an output that is a mount point or has a parent that
  /// cannot be written. Neither it nor a name that begins with it makes the output count as taken.
  fs::path default_work_path() const;

  struct Written {
    fs::path path;  // with shards of GGUF, the first
    int64_t bytes = 0;
  };

  /// `inspect` is shown the finished output before it moves into place. The output is on disk when this returns.
  Written write(const Format& format, const StoredModel& model,
                const std::function<void(const fs::path&)>& inspect = {}) const;

 private:
  void check_file_place() const;
  void check_folder_place() const;
  /// The files of the model that is there already, if they may be replaced.
  std::vector<fs::path> replaced() const;
  /// A hidden folder from which files can be renamed into the output's place.
  fs::path side_path(std::string_view purpose) const;

  fs::path place_;  // with links followed
  fs::path path_;
  bool is_folder_;
  bool works_inside_ = false;
  bool force_;
  std::vector<fs::path> inputs_;
};

/// Where one small file goes, such as a page; with the same checks.
class FileDestination {
 public:
  FileDestination(const std::string& output, bool force, const std::vector<fs::path>& inputs);

  /// The file is on disk when this returns.
  void write(std::string_view contents) const;

 private:
  fs::path place_;
};

/// Every path that a job reads of the model that the user called `name`.
std::vector<fs::path> paths_of(const Model& model, const std::string& name);

/// Fails unless the disk that holds `path`, which need not exist yet, has that many bytes free.
void check_disk_space(const fs::path& path, int64_t bytes);

}  // namespace chmc
