#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/files.h"
#include "format/format.h"

namespace chmc {

/// Where an output goes. It appears whole or not at all.
class Destination {
 public:
  /// Refuses at once a path that cannot be written, that holds one of the job's `inputs`, or that is taken: without
  /// `force` by anything, and with it by a folder that is not a model's.
  Destination(const std::string& output, bool force, std::vector<fs::path> inputs);

  const fs::path& path() const { return path_; }

  struct Written {
    fs::path path;  // with shards of GGUF, the first
    int64_t bytes = 0;
  };

  /// `inspect` is shown the finished output before it moves into place.
  Written write(const Format& format, const StoredModel& model,
                const std::function<void(const fs::path&)>& inspect = {}) const;
  /// For an output that is one small file.
  void write(std::string_view contents) const;

 private:
  /// What is there already under this name, shards included, after the same checks.
  std::vector<fs::path> replaced() const;

  fs::path path_;
  bool force_;
  std::vector<fs::path> inputs_;
};

/// Every path that a job reads of the model that the user called `name`.
std::vector<fs::path> paths_of(const Model& model, const std::string& name);

/// Fails unless the disk that holds `path`, which need not exist yet, has that many bytes free.
void check_disk_space(const fs::path& path, int64_t bytes);

}  // namespace chmc
