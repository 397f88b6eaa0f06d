#pragma once

#include <cstdint>
#include <filesystem>

#include "format/format.h"
#include "format/gguf_settings.h"

namespace chmc {

/// Whether a tensor may be rounded or stored in 16 bits. llama.cpp wants all others in F32.
inline bool is_gguf_matrix(const TensorSpec& tensor) {
  return tensor.is_block_matrix() || tensor.role == Role::kEmbedding || tensor.role == Role::kHead;
}

/// Writes `path`, or shards beside it if it would pass `split_bytes` and that is not 0. Returns their size.
int64_t write_gguf(const StoredModel& model, GgufSettings settings, const std::filesystem::path& path,
                   int64_t split_bytes);

/// The most that write_gguf() adds to the bytes of the model's tensors.
int64_t gguf_overhead_bytes(const Architecture& architecture, GgufSettings settings, int64_t split_bytes);

}  // namespace chmc
