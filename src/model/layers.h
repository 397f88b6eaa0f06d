#pragma once

#include <optional>

#include "base/product.h"
#include "model/model.h"

namespace chmc {

/// How weights are held in memory. The narrower kinds are widened in slices at each use.
enum class Precision : uint8_t { kFloat, kStored, kByte };

/// Where and how weights are loaded.
struct Placement {
  at::Device device = at::kCPU;
  Precision precision = Precision::kFloat;
};

/// A linear layer. Gradients flow through it to its input, never to its weights.
class Linear {
 public:
  Linear(const Model& model, const ModuleSpec& spec, const Placement& placement);

  int64_t outputs() const { return outputs_; }
  /// [outputs, inputs] fp32. Only with Precision::kFloat.
  const Tensor& weight() const { return weight_; }
  void set_weight(const Tensor& weight);

  /// [..., inputs] to [..., outputs].
  Tensor operator()(const Tensor& inputs) const;
  /// Outputs [first, last) without the bias; `first` is a multiple of 16.
  Tensor some_outputs(const Tensor& inputs, int64_t first, int64_t last) const;
  /// [tokens, outputs] back to [tokens, inputs], by the weight alone.
  Tensor transposed(const Tensor& outputs) const;
  /// Must be called before transposed() or a backward pass.
  void prepare_backward(const Model& model, const TensorSpec& spec);

  Tensor bias;  // [outputs] fp32, or undefined

 private:
  int64_t rows_at_once() const;
  Tensor widened(int64_t first, int64_t last) const;

  int64_t outputs_;
  Tensor weight_;      // undefined where the fixed-point form takes the place of a narrow one
  Tensor row_scales_;  // [outputs, 1] for Precision::kByte
  std::optional<FixedPoint> fixed_;
  std::optional<FixedPoint> fixed_transposed_;
};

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

  int64_t vocabulary() const { return matrix.outputs(); }
  /// The logits of tokens [first, last) of the vocabulary, from the norm's output.
  Tensor logits(const Tensor& normed, int64_t first, int64_t last) const;
  Tensor logits(const Tensor& normed) const { return capped(matrix(normed)); }

 private:
  Tensor capped(const Tensor& logits) const { return cap > 0 ? logits.div_(cap).tanh_().mul_(cap) : logits; }
};

}  // namespace chmc
