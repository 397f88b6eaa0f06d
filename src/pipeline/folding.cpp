#include "pipeline/folding.h"

#include "solver/solver.h"

namespace chmc {
namespace {

/// A model that runs in fp16 may come close to its limit on any token, also on one that calibration lacks.
Tensor safe_for(const Model& model, const Tensor& scales) {
  return model.float_type == at::kHalf ? never_amplifying(scales) : scales;
}

}  // namespace

FoldedNorm fold_into_norm(const Model& model, const ModuleSpec& norm, const Tensor& scales) {
  const double shift = model.architecture.norm == NormKind::kRmsPlusOne ? 1 : 0;
  const Tensor weight = model.read(norm.weight);
  const Tensor bias = norm.bias ? model.read(*norm.bias) : Tensor();
  const Tensor wanted = safe_for(model, scales).cpu();
  const Tensor gain = weight.to(at::kFloat) + shift;
  const Tensor folded = ((gain / wanted) - shift).to(weight.scalar_type());
  const Tensor reached = gain / (folded.to(at::kFloat) + shift);

  // A gain of zero, or one that leaves the range of its type, stays as it is.
  Tensor sound = ((reached / wanted) - 1).abs() < 0.5;
  if (bias.defined()) sound = sound.logical_and((bias / reached).to(bias.scalar_type()).isfinite());
  const Tensor exact = at::where(sound, reached, 1);
  return {.scales = exact.to(scales.device()),
          .weight = at::where(sound, folded, weight),
          .bias = bias.defined() ? (bias / exact).to(bias.scalar_type()) : Tensor()};
}

std::optional<size_t> branch_feeder(const Sublayer& sublayer, size_t branch) {
  if (sublayer.spec->kind != SublayerKind::kAttention && !sublayer.architecture->gated) return std::nullopt;
  return ((branch + 1) * (sublayer.inputs.size() / sublayer.outputs.size())) - 1;
}

BranchFold fold_into_branch(const Model& model, const Sublayer& sublayer, size_t branch, const Tensor& pivots) {
  const Architecture& architecture = *sublayer.architecture;
  // The output layer's columns as [feeding head, heads that share it, width].
  const std::vector<int64_t> layout =
      sublayer.spec->kind == SublayerKind::kAttention
          ? std::vector<int64_t>{architecture.key_value_heads, -1, architecture.head_width}
          : std::vector<int64_t>{1, 1, -1};
  const Tensor spread = column_spread({sublayer.outputs[branch].weight()}).view(layout);
  const Tensor scales =
      safe_for(model, balancing_scales(pivots.view(layout).sum(1, /*keepdim=*/true), spread.sum(1, /*keepdim=*/true)));
  const Tensor rows =
      at::ones({sublayer.inputs[branch_feeder(sublayer, branch).value_or(0)].outputs()}, scales.options());
  rows.slice(0, -scales.numel()).div_(scales.flatten());
  return {.column_scales = scales.expand_as(spread).flatten(), .row_scales = rows};
}

}  // namespace chmc
