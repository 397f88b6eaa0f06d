#include "model/sublayer.h"

#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

namespace chmc {
namespace {

Tensor apply(const Linear& linear, const ModuleSpec& spec, const Tensor& input, const Hooks& hooks) {
  Tensor output = linear(input);
  if (hooks.on_linear) hooks.on_linear(spec.weight, input, output);
  return output;
}

/// The outputs of `count` input layers from `first` on, cut into pieces of these widths if they are fused.
std::vector<Tensor> apply_inputs(const Sublayer& sublayer, size_t first, size_t count, const Tensor& input,
                                 const std::vector<int64_t>& widths, const Hooks& hooks) {
  std::vector<Tensor> outputs;
  for (size_t index = first; index < first + count; ++index) {
    outputs.push_back(apply(sublayer.inputs[index], sublayer.spec->inputs[index], input, hooks));
  }
  return count == widths.size() ? outputs : outputs[0].split_with_sizes(widths, -1);
}

Branch attention_branch(const Sublayer& sublayer, const Tensor& normed, const Hooks& hooks) {
  const Architecture& architecture = *sublayer.architecture;
  const int64_t key_width = architecture.key_value_heads * architecture.head_width;
  std::vector<Tensor> parts = apply_inputs(sublayer, 0, sublayer.inputs.size(), normed,
                                           {architecture.heads * architecture.head_width, key_width, key_width}, hooks);
  for (Tensor& part : parts) part = part.unflatten(2, {-1, architecture.head_width});
  const AttentionInputs inputs{.queries = sublayer.query_norm ? (*sublayer.query_norm)(parts[0]) : parts[0],
                               .keys = sublayer.key_norm ? (*sublayer.key_norm)(parts[1]) : parts[1],
                               .values = parts[2]};
  return {.inputs = attend(architecture, *sublayer.spec, inputs, hooks.cache, hooks.cache_filter).flatten(0, 1)};
}

Tensor mlp_inner(const Sublayer& sublayer, size_t expert, const Tensor& tokens, const Hooks& hooks) {
  const Architecture& architecture = *sublayer.architecture;
  const size_t count = sublayer.inputs.size() / sublayer.outputs.size();
  const std::vector<int64_t> widths(architecture.gated ? 2 : 1, sublayer.spec->outputs[expert].weight.columns());
  const std::vector<Tensor> parts = apply_inputs(sublayer, expert * count, count, tokens, widths, hooks);
  const Tensor active = architecture.activation == Activation::kSilu
                            ? at::silu(parts[0])
                            : at::gelu(parts[0], architecture.activation == Activation::kGelu ? "none" : "tanh");
  return architecture.gated ? active.mul_(parts[1]) : active;
}

std::vector<Branch> expert_branches(const Sublayer& sublayer, const Linear& router, const Tensor& tokens,
                                    const Hooks& hooks) {
  auto [shares, chosen] = router(tokens).softmax(1).topk(sublayer.architecture->experts_per_token, 1);
  if (sublayer.architecture->renormalise_experts) shares = shares / shares.sum(1, /*keepdim=*/true);
  std::vector<Branch> branches;
  for (size_t expert = 0; expert < sublayer.outputs.size(); ++expert) {
    const Tensor slots = (chosen.flatten() == static_cast<int64_t>(expert)).nonzero().flatten();
    const Tensor routed = slots.floor_divide(chosen.size(1));
    branches.push_back({.inputs = mlp_inner(sublayer, expert, tokens.index_select(0, routed), hooks),
                        .tokens = routed,
                        .shares = shares.flatten().index_select(0, slots).unsqueeze(1)});
  }
  return branches;
}

}  // namespace

Sublayer::Sublayer(const Model& model, size_t index, const Placement& placement)
    : architecture(&model.architecture),
      spec(&model.architecture.sublayers[index]),
      norm(Norm::load(model, spec->norm, placement.device)),
      post_norm(Norm::load(model, spec->post_norm, placement.device)),
      query_norm(Norm::load(model, spec->query_norm, placement.device)),
      key_norm(Norm::load(model, spec->key_norm, placement.device)) {
  for (const ModuleSpec& input : spec->inputs) inputs.emplace_back(model, input, placement);
  for (const ModuleSpec& output : spec->outputs) outputs.emplace_back(model, output, placement);
  if (const auto& routing = spec->router) router = Linear(model, *routing, {.device = placement.device});
}

void Sublayer::prepare_backward(const Model& model) {
  for (size_t index = 0; index < inputs.size(); ++index)
    inputs[index].prepare_backward(model, spec->inputs[index].weight);
  for (size_t index = 0; index < outputs.size(); ++index)
    outputs[index].prepare_backward(model, spec->outputs[index].weight);
  if (router && spec->router) router->prepare_backward(model, spec->router->weight);
}

std::vector<Branch> Sublayer::mix(const Tensor& normed, const Hooks& hooks) const {
  if (spec->kind == SublayerKind::kAttention) return {attention_branch(*this, normed, hooks)};
  if (router) return expert_branches(*this, *router, normed.flatten(0, 1), hooks);
  return {{.inputs = mlp_inner(*this, 0, normed.flatten(0, 1), hooks)}};
}

Tensor Sublayer::project(const std::vector<Branch>& branches, const Tensor& stream, const Hooks& hooks) const {
  if (!router) return apply(outputs[0], spec->outputs[0], branches[0].inputs, hooks).view(stream.sizes());
  const Tensor sum = at::zeros({stream.size(0) * stream.size(1), stream.size(2)}, stream.options());
  for (size_t expert = 0; expert < branches.size(); ++expert) {
    const Branch& branch = branches[expert];
    sum.index_add_(0, branch.tokens,
                   apply(outputs[expert], spec->outputs[expert], branch.inputs, hooks) * branch.shares);
  }
  return sum.view(stream.sizes());
}

}  // namespace chmc
