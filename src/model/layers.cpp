#include "model/layers.h"

#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace chmc {
namespace {

constexpr int64_t kWidenedWeights = int64_t{1} << 21;  // a slice that stays in the last-level cache

/// Lets gradients pass a product that LibTorch does not make itself.
struct FixedProduct : torch::autograd::Function<FixedProduct> {
  struct Transposed : torch::CustomClassHolder {
    explicit Transposed(FixedPoint matrix) : weight(std::move(matrix)) {}
    FixedPoint weight;
  };

  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& inputs, const FixedPoint& weight,
                        const FixedPoint& transposed) {
    context->saved_data["transposed"] = c10::IValue::make_capsule(c10::make_intrusive<Transposed>(transposed));
    return multiply(inputs, weight);
  }

  static std::vector<Tensor> backward(torch::autograd::AutogradContext* context, const std::vector<Tensor>& gradients) {
    const auto saved = c10::static_intrusive_pointer_cast<Transposed>(context->saved_data["transposed"].toCapsule());
    return {multiply(gradients[0], saved->weight), {}, {}};
  }
};

Tensor load_floats(const Model& model, const std::optional<TensorSpec>& spec, at::Device device) {
  return spec ? model.read(*spec).to(device, at::kFloat) : Tensor();
}

}  // namespace

Linear::Linear(const Model& model, const ModuleSpec& spec, const Placement& placement)
    : bias(load_floats(model, spec.bias, placement.device)),
      outputs_(spec.weight.rows()),
      weight_(model.read(spec.weight).to(placement.device)) {
  if (placement.precision == Precision::kFloat) {
    set_weight(weight_.to(at::kFloat));
  } else if (placement.precision == Precision::kByte) {
    row_scales_ = weight_.abs().amax(1, /*keepdim=*/true).to(at::kFloat).clamp_min(1e-30) / 127;
    weight_ = (weight_ / row_scales_).round_().to(at::kChar);
  } else if (uses_fixed_point(placement.device)) {
    fixed_.emplace(std::exchange(weight_, {}));
  }
}

void Linear::set_weight(const Tensor& weight) {
  weight_ = weight.contiguous();
  if (uses_fixed_point(weight.device())) fixed_.emplace(weight_);
}

void Linear::prepare_backward(const Model& model, const TensorSpec& spec) {
  if (fixed_) fixed_transposed_.emplace((weight_.defined() ? weight_ : model.read(spec)).t());
}

int64_t Linear::rows_at_once() const {
  if (fixed_ || weight_.scalar_type() == at::kFloat) return outputs_;
  return std::max<int64_t>(256, kWidenedWeights / weight_.size(1));
}

Tensor Linear::widened(int64_t first, int64_t last) const {
  const Tensor rows = weight_.slice(0, first, last).to(at::kFloat);
  return row_scales_.defined() ? rows.mul_(row_scales_.slice(0, first, last)) : rows;
}

Tensor Linear::some_outputs(const Tensor& inputs, int64_t first, int64_t last) const {
  if (!fixed_) return multiply(inputs, widened(first, last));
  if (fixed_transposed_ && inputs.requires_grad()) return FixedProduct::apply(inputs, *fixed_, *fixed_transposed_);
  return multiply(inputs, fixed_->slice(first, last));
}

Tensor Linear::transposed(const Tensor& outputs) const {
  if (fixed_transposed_) return multiply(outputs, *fixed_transposed_);
  const int64_t slice = rows_at_once();
  Tensor inputs = at::zeros({outputs.size(0), weight_.size(1)}, outputs.options());
  for (int64_t first = 0; first < outputs_; first += slice) {
    inputs.addmm_(outputs.slice(1, first, first + slice), widened(first, first + slice));
  }
  return inputs;
}

Tensor Linear::operator()(const Tensor& inputs) const {
  const int64_t slice = rows_at_once();
  std::vector<Tensor> parts;
  for (int64_t first = 0; first < outputs_; first += slice) parts.push_back(some_outputs(inputs, first, first + slice));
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
      matrix(model, {.weight = model.architecture.head_matrix()}, placement),
      cap(model.architecture.logit_cap) {}

Tensor Head::logits(const Tensor& normed, int64_t first, int64_t last) const {
  return capped(matrix.some_outputs(normed, first, last));
}

}  // namespace chmc
