#pragma once

#include <optional>

#include "base/tensor.h"
#include "model/model.h"

namespace chmc {

/// How weights are held in memory. The narrower kinds are widened in slices at each use.
enum class Precision : uint8_t { kFloat, kStored, kByte };

/// Where and how weights are loaded.
struct Placement {
  at::Device device = at::kCPU;
  Precision precision = Precision::kFloat;
};

struct Linear {
  Tensor weight;      // [outputs, inputs]
  Tensor bias;        // [outputs] fp32, or undefined
  Tensor row_scales;  // [outputs, 1] for Precision::kByte, else undefined

  static Linear load(const Model& model, const ModuleSpec& spec, const Placement& placement);

  /// Rows [first, last) of the weight in fp32.
  Tensor rows(int64_t first, int64_t last) const;
  /// [..., inputs] to [..., outputs].
  Tensor operator()(const Tensor& inputs) const;
  /// [tokens, outputs] back to [tokens, inputs], by the weight alone.
  Tensor transposed(const Tensor& outputs) const;

 private:
  int64_t rows_at_once() const;
};

/// inputs [..., n] * weight [m, n]^T, on the fastest library for this processor.
Tensor multiply(const Tensor& inputs, const Tensor& weight);

struct Norm {
  Tensor gain;  // fp32, with the 1 of NormKind::kRmsPlusOne added
  Tensor bias;  // only a layer norm has one
  double epsilon = 0;

  static Norm load(const Model& model, const ModuleSpec& spec, at::Device device);
  static std::optional<Norm> load(const Model& model, const std::optional<ModuleSpec>& spec, at::Device device);

  /// Over the last dimension.
  Tensor operator()(const Tensor& inputs) const;
};

/// From tokens to the residual stream.
class Embedding {
 public:
  Embedding(const Model& model, at::Device device);

  /// [sequences, length] int64, standing at positions from `first` on, to [sequences, length, hidden].
  Tensor operator()(const Tensor& tokens, int64_t first = 0) const;

 private:
  Tensor table_;  // on the CPU, in its stored type
  Tensor positions_;
  double scale_;
  at::Device device_;
};

/// From the residual stream to logits.
struct Head {
  Norm norm;
  Linear matrix;
  double cap = 0;

  Head(const Model& model, const Placement& placement);

  int64_t vocabulary() const { return matrix.weight.size(0); }
  /// The logits of tokens [first, last) of the vocabulary, from the norm's output.
  Tensor logits(const Tensor& normed, int64_t first, int64_t last) const;
  Tensor logits(const Tensor& normed) const { return capped(matrix(normed)); }

 private:
  Tensor capped(const Tensor& logits) const { return cap > 0 ? logits.div_(cap).tanh_().mul_(cap) : logits; }
};

}  // namespace chmc
