#include "model/forward.h"

#include <algorithm>

#include "base/progress.h"

namespace chmc {

int64_t chunk_tokens(at::Device device) { return device.is_cpu() ? 1024 : 16384; }

std::vector<Tensor> token_chunks(const Tensor& tokens, at::Device device) {
  return tokens.split(std::max<int64_t>(1, chunk_tokens(device) / tokens.size(1)));
}

std::vector<Tensor> run_decoder(const Model& model, const std::vector<Tensor>& chunks, at::Device device,
                                const Hooks& hooks, const StreamObserver& observer) {
  std::vector<Tensor> streams(chunks.size());
  std::ranges::transform(chunks, streams.begin(), Embedding(model, device));
  for (size_t index = 0; index < model.architecture.sublayers.size(); ++index) {
    const Sublayer sublayer(model, index, {.device = device});
    for (size_t chunk = 0; chunk < streams.size(); ++chunk) {
      check_for_stop();
      streams[chunk] = sublayer(streams[chunk], hooks);
      if (observer) observer(index, chunk, streams[chunk]);
    }
  }
  return streams;
}

}  // namespace chmc
