#include "analysis/unfolding.h"

#include "pipeline/folding.h"

namespace chmc {
namespace {

/// 1 in place of what cannot be a folded scale, as comes of a zero gain or of a row that was rounded away.
Tensor plausible(const Tensor& scales) {
  constexpr double kFurthest = 1e4;
  return at::where((scales > 1 / kFurthest).logical_and(scales < kFurthest), scales, 1);
}

void unfold_norm(Sublayer& compressed, const Sublayer& original) {
  const Tensor scales = plausible(original.norm.gain / compressed.norm.gain);
  Norm& norm = compressed.norm;
  norm.gain = norm.gain * scales;
  if (norm.bias.defined()) norm.bias = norm.bias * scales;
  for (Linear& input : compressed.inputs) input.set_weight(input.weight() / scales);
  if (compressed.router) compressed.router->set_weight(compressed.router->weight() / scales);
}

void unfold_branch(Sublayer& compressed, const Sublayer& original, size_t branch) {
  Linear& output = compressed.outputs[branch];
  const auto feeder_index = branch_feeder(original, branch);
  if (!feeder_index || output.weight().equal(original.outputs[branch].weight())) return;

  const Architecture& architecture = *original.architecture;
  const bool attends = original.spec->kind == SublayerKind::kAttention;
  const int64_t sharers = attends ? architecture.heads / architecture.key_value_heads : 1;
  const int64_t fed = output.weight().size(1) / sharers;
  Linear& feeder = compressed.inputs[*feeder_index];
  const Tensor before = original.inputs[*feeder_index].weight().slice(0, -fed);
  // No tensor records these scales, so each is fitted to its row by least squares.
  const Tensor scales = plausible((feeder.weight().slice(0, -fed) * before).sum(1) / (before * before).sum(1));

  const Tensor row_scales = at::cat({scales.new_ones({feeder.weight().size(0) - fed}), scales});
  feeder.set_weight(feeder.weight() / row_scales.unsqueeze(1));
  if (feeder.bias.defined()) feeder.bias = feeder.bias / row_scales;
  const Tensor by_head = scales.view({-1, attends ? architecture.head_width : fed});
  output.set_weight(output.weight() * by_head.repeat_interleave(sharers, 0).flatten());
}

}  // namespace

Sublayer unfolded(Sublayer compressed, const Sublayer& original) {
  unfold_norm(compressed, original);
  for (size_t branch = 0; branch < compressed.outputs.size(); ++branch) unfold_branch(compressed, original, branch);
  return compressed;
}

}  // namespace chmc
