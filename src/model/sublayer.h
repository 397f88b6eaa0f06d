#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "model/attention.h"
#include "model/layers.h"

namespace chmc {

/// What one output layer of a sublayer reads.
struct Branch {
  Tensor inputs;  // [tokens, width]
  Tensor tokens;  // int64: the tokens routed to this expert; undefined for all
  Tensor shares;  // [tokens, 1]: the router's weights for them

  /// The inputs as they count in the sublayer's output.
  Tensor weighted() const { return shares.defined() ? inputs * shares : inputs; }
};

/// Ways into a forward pass; all are optional.
struct Hooks {
  /// Sees every block matrix's input and output.
  std::function<void(const TensorSpec& matrix, const Tensor& input, const Tensor& output)> on_linear;
  CacheFilter cache_filter;
  KeyValueCache* cache = nullptr;
};

/// Half a decoder block with its weights loaded. Streams are [sequences, length, hidden] in fp32.
/// Copies share their tensors. The model must outlive it.
struct Sublayer {
  const Architecture* architecture;
  const SublayerSpec* spec;
  Norm norm;
  std::vector<Linear> inputs;
  std::vector<Linear> outputs;
  std::optional<Norm> post_norm;
  std::optional<Linear> router;
  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;

  Sublayer(const Model& model, size_t index, const Placement& placement);

  /// Must be called before gradients are taken through it.
  void prepare_backward(const Model& model);

  /// From the norm's output through the input layers and what follows them: one branch for each output layer.
  std::vector<Branch> mix(const Tensor& normed, const Hooks& hooks = {}) const;
  /// The output layers' sum, before any post-norm, in the shape of `stream`.
  Tensor project(const std::vector<Branch>& branches, const Tensor& stream, const Hooks& hooks = {}) const;
  /// The stream with that sum added.
  Tensor add_to(const Tensor& stream, const Tensor& projected) const {
    return stream + (post_norm ? (*post_norm)(projected) : projected);
  }

  Tensor operator()(const Tensor& stream, const Hooks& hooks = {}) const {
    return add_to(stream, project(mix(norm(stream), hooks), stream, hooks));
  }
};

}  // namespace chmc
