#pragma once

#include <map>
#include <string>

#include "base/files.h"
#include "chmc/sweep.h"

namespace chmc {

/// The tables and the page that a sweep's folder holds when a sweep starts.
class EarlierResults {
 public:
  explicit EarlierResults(fs::path folder);

  /// Copies them to a folder under `earlier`, and says so, if they have a run that `present` lacks: one of another
  /// build, other inputs or a wider grid. Other shards may be at work, so `present` must be collected after they are
  /// read.
  void keep_unless_within(const SweepResult& present) const;

 private:
  fs::path folder_;
  std::map<std::string, std::string> files_;
};

}  // namespace chmc
