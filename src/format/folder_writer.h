#pragma once

#include <cstdint>
#include <filesystem>

#include "format/format.h"

namespace chmc {

/// The size of a dense tensor of that type.
int64_t float_bytes(const TensorSpec& spec, at::ScalarType type);

/// The most that shards of up to `shard_bytes` hold besides the weights and scales.
int64_t folder_overhead_bytes(const Architecture& architecture, int64_t shard_bytes);

/// Writes the weights, the config and the side files. Returns the size of the shards.
int64_t write_folder(const StoredModel& model, const std::filesystem::path& path, int64_t shard_bytes);

}  // namespace chmc
