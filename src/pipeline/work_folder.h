#pragma once

#include <string>
#include <string_view>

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
  /// The folder of this run's own progress. That of any other run is discarded.
  fs::path run_folder(const Json& depends_on) const;
  /// An empty folder that does not outlive the run.
  fs::path scratch() const { return path_ / "chmc-scratch"; }

  /// Removes the run's folder and, unless they are to be kept, the reusable entries.
  void clear(bool keep_reusable) const;

 private:
  /// Those whose names start so, but for `spared`. Returns how many.
  int remove_entries(std::string_view prefix, const fs::path& spared = {}) const;

  fs::path path_;
  int lock_ = -1;
};

/// 32 hexadecimal digits.
std::string digest(std::string_view bytes);

}  // namespace chmc
