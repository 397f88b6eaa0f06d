#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/files.h"
#include "chmc/sweep.h"

namespace chmc {

/// What a sweep has measured so far, a file for each run, so that shards never write the same one. A key is a digest of
/// all that the figures depend on.
class Records {
 public:
  explicit Records(const fs::path& sweep_folder) : folder_(sweep_folder / "chmc-runs") {}

  const fs::path& folder() const { return folder_; }

  std::optional<RunFigures> find(const std::string& key) const;
  void keep(const std::string& key, const RunFigures& figures) const;
  /// The perplexity of an original model, which is measured only the first time.
  double reference_perplexity(const std::string& key, const std::function<double()>& measure) const;

 private:
  fs::path folder_;
};

}  // namespace chmc
