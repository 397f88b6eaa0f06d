#pragma once

#include <cstdint>
#include <filesystem>

#include "format/format.h"

namespace chmc {

/// The size of a dense tensor of that type.
int64_t float_bytes(const TensorSpec& spec, at::ScalarType type);

struct ShardRules {
  int64_t most_bytes;
  bool zero_points;  // layers other than experts may have them
};

/// The most that the shards hold besides the weights and scales.
int64_t folder_overhead_bytes(const Architecture& architecture, const ShardRules& rules);

/// Writes the weights, the config and the side files. Returns the size of the shards.
int64_t write_folder(const StoredModel& model, const std::filesystem::path& path, const ShardRules& rules);

}  // namespace chmc
