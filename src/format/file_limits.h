#pragma once
// The limits on a model's files other than its weights, in a folder or within a .chmc file. docs/models.md lists them.

#include <cstdint>
#include <string_view>

#include "base/json.h"

namespace chmc {

constexpr int64_t kMaxConfigBytes = int64_t{16} << 20;
constexpr int64_t kMaxSideFilesBytes = int64_t{1} << 30;

Json parse_config(std::string_view text, std::string_view origin);

/// Whether a side file holds JSON settings, and no vocabulary.
bool is_settings_file(std::string_view name);

/// Refuses side files that pass a limit, from their sizes alone.
class SideFileBudget {
 public:
  void add(std::string_view name, int64_t bytes);

 private:
  int64_t files_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace chmc
