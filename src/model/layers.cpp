#include "model/layers.h"

#include <ATen/Context.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mkldnn_linear.h>

#include <algorithm>
#include <vector>

namespace chmc {
namespace {

constexpr int64_t kWidenedWeights = int64_t{1} << 21;  // a slice that stays in the last-level cache

/// MKL keeps to 256-bit vectors on AMD processors; oneDNN does not.
bool prefers_onednn() {
#ifdef __x86_64__
  static const bool prefers = at::hasMKLDNN() && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f");
  return prefers;
#else
  return false;
#endif
}

Tensor load_floats(const Model& model, const std::optional<TensorSpec>& spec, at::Device device) {
  return spec ? model.read(*spec).to(device, at::kFloat) : Tensor();
}

}  // namespace

Tensor multiply(const Tensor& inputs, const Tensor& weight) {
  if (prefers_onednn() && inputs.is_cpu() && inputs.numel() > 0 && !inputs.requires_grad()) {
    return at::mkldnn_linear(inputs.to_mkldnn(), weight).to_dense();
  }
  return at::linear(inputs, weight);
}

Linear Linear::load(const Model& model, const ModuleSpec& spec, const Placement& placement) {
  Linear linear{.weight = model.read(spec.weight).to(placement.device),
                .bias = load_floats(model, spec.bias, placement.device)};
  if (placement.precision == Precision::kFloat) linear.weight = linear.weight.to(at::kFloat).contiguous();
  if (placement.precision == Precision::kByte) {
    linear.row_scales = linear.weight.abs().amax(1, /*keepdim=*/true).to(at::kFloat).clamp_min(1e-30) / 127;
    linear.weight = (linear.weight / linear.row_scales).round_().to(at::kChar);
  }
  return linear;
}

Tensor Linear::rows(int64_t first, int64_t last) const {
  const Tensor widened = weight.slice(0, first, last).to(at::kFloat);
  return row_scales.defined() ? widened.mul_(row_scales.slice(0, first, last)) : widened;
}

int64_t Linear::rows_at_once() const {
  return weight.scalar_type() == at::kFloat ? weight.size(0) : std::max<int64_t>(256, kWidenedWeights / weight.size(1));
}

Tensor Linear::transposed(const Tensor& outputs) const {
  const int64_t slice = rows_at_once();
  Tensor inputs = at::zeros({outputs.size(0), weight.size(1)}, outputs.options());
  for (int64_t first = 0; first < weight.size(0); first += slice) {
    inputs.addmm_(outputs.slice(1, first, first + slice), rows(first, first + slice));
  }
  return inputs;
}

Tensor Linear::operator()(const Tensor& inputs) const {
  const int64_t slice = rows_at_once();
  std::vector<Tensor> parts;
  for (int64_t first = 0; first < weight.size(0); first += slice) {
    parts.push_back(multiply(inputs, rows(first, first + slice)));
  }
  const Tensor outputs = parts.size() == 1 ? parts[0] : at::cat(parts, -1);
  return bias.defined() ? outputs.add_(bias) : outputs;
}

Norm Norm::load(const Model& model, const ModuleSpec& spec, at::Device device) {
  const Tensor weight = load_floats(model, spec.weight, device);
  return {.gain = model.architecture.norm == NormKind::kRmsPlusOne ? weight + 1 : weight,
          .bias = load_floats(model, spec.bias, device),
          .epsilon = model.architecture.norm_epsilon};
}

std::optional<Norm> Norm::load(const Model& model, const std::optional<ModuleSpec>& spec, at::Device device) {
  return spec ? std::optional(load(model, *spec, device)) : std::nullopt;
}

Tensor Norm::operator()(const Tensor& inputs) const {
  if (bias.defined()) return at::layer_norm(inputs, gain.sizes(), gain, bias, epsilon);
  const Tensor lengths = at::linalg_vector_norm(inputs, 2, {-1}, /*keepdim=*/true);
  return (inputs * ((lengths.square() / gain.size(0)) + epsilon).rsqrt()).mul_(gain);
}

Embedding::Embedding(const Model& model, at::Device device)
    : table_(model.read(model.architecture.embedding)),
      positions_(load_floats(model, model.architecture.positions, device)),
      scale_(model.architecture.embedding_scale),
      device_(device) {}

Tensor Embedding::operator()(const Tensor& tokens, int64_t first) const {
  const Tensor stream =
      table_.index_select(0, tokens.flatten()).to(device_, at::kFloat).unflatten(0, tokens.sizes()).mul_(scale_);
  return positions_.defined() ? stream.add_(positions_.narrow(0, first, tokens.size(1))) : stream;
}

Head::Head(const Model& model, const Placement& placement)
    : norm(Norm::load(model, model.architecture.final_norm, placement.device)),
      matrix(Linear::load(model, {.weight = model.architecture.head_matrix()}, placement)),
      cap(model.architecture.logit_cap) {}

Tensor Head::logits(const Tensor& normed, int64_t first, int64_t last) const {
  return capped(multiply(normed, matrix.rows(first, last)));
}

}  // namespace chmc
