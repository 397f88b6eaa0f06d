#pragma once

#include <functional>
#include <vector>

#include "model/sublayer.h"

namespace chmc {

/// Tokens go through a sublayer in chunks of about this many: enough for full speed, few enough for the cache.
int64_t chunk_tokens(at::Device device);

/// [sequences, length] cut into such chunks, each of whole sequences.
std::vector<Tensor> token_chunks(const Tensor& tokens, at::Device device);

/// Sees a chunk's stream after each sublayer.
using StreamObserver = std::function<void(size_t sublayer, size_t chunk, const Tensor& stream)>;

/// The last residual stream, before the final norm, of each chunk of tokens [sequences, length] int64.
/// One sublayer is in memory at a time.
std::vector<Tensor> run_decoder(const Model& model, const std::vector<Tensor>& chunks, at::Device device,
                                const Hooks& hooks = {}, const StreamObserver& observer = {});

}  // namespace chmc
