#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/files.h"
#include "base/json.h"

namespace chmc {

/// Where a run keeps what it has done, locked against other runs. Entries are named by a digest of all that they
/// depend on, so that none is used after an input or an option has changed. Other files in it are left alone.
class WorkFolder {
 public:
  explicit WorkFolder(fs::path path);
  ~WorkFolder();
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;

  /// The path of something that other runs may reuse.
  fs::path entry(std::string_view kind, const Json& depends_on) const;
  /// The folder of this run's own progress. That of other runs stays, in case their command comes back.
  fs::path run_folder(const Json& depends_on);
  /// An empty folder that does not outlive the run.
  fs::path scratch() const { return path_ / "chmc-scratch"; }

  /// Removes this run's folder and, unless they are to be kept for other runs, all other entries.
  void clear(bool keep_reusable) const;

 private:
  /// Those whose names start so.
  std::vector<fs::path> entries(std::string_view prefix) const;

  fs::path path_;
  fs::path run_folder_;
  int lock_ = -1;
};

}  // namespace chmc
