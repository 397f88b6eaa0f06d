#include "model/finite.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "base/check.h"

namespace chmc {
namespace {

int64_t longest_run(const Tensor& flags) {
  int64_t longest = 0;
  int64_t run = 0;
  for (const bool flag : elements<bool>(flags)) {
    run = flag ? run + 1 : 0;
    longest = std::max(longest, run);
  }
  return longest;
}

/// The longest run of rows that are all zeros, if it is more than the padding of a vocabulary or a few dead units.
int64_t dead_rows(const TensorSpec& spec, const Tensor& values) {
  constexpr int64_t kLongRunWeights = int64_t{1} << 15;
  const Tensor stored = spec.transposed ? values.t() : values;
  const int64_t share = std::max<int64_t>(stored.size(0) / 16, 4);
  const int64_t least =
      spec.is_block_matrix() ? std::clamp<int64_t>(kLongRunWeights / stored.size(1), 4, share) : share;
  // One column clears nearly every matrix, at no cost.
  if (longest_run(stored.select(1, 0).eq(0).cpu().contiguous()) < least) return 0;
  const int64_t run = longest_run(stored.eq(0).all(1).cpu().contiguous());
  return run < least ? 0 : run;
}

void warn_if_dead(const Model& model, const TensorSpec& spec, const Tensor& values, double peak) {
  constexpr const char* kAdvice = "unless that is on purpose, the file is damaged";
  const bool is_matrix = spec.shape.size() == 2;
  if (!is_matrix && (spec.is_bias() || model.architecture.norm == NormKind::kRmsPlusOne)) return;
  if (peak == 0) {
    spdlog::warn("{}: tensor {} is all zeros; {}", model.name, spec.name, kAdvice);
  } else if (const int64_t rows = is_matrix && !model.quantized ? dead_rows(spec, values) : 0; rows > 0) {
    spdlog::warn("{}: tensor {} has a run of {} rows that are all zeros; {}", model.name, spec.name, rows, kAdvice);
  }
}

}  // namespace

double checked_peak(const Model& model, const TensorSpec& spec, const Tensor& values) {
  const double least = to_number(values.min());
  const double most = to_number(values.max());
  if (!std::isfinite(least) || !std::isfinite(most))
    refuse("{}: tensor {} holds a NaN or an infinity", model.name, spec.name);
  const double peak = std::max(-least, most);
  warn_if_dead(model, spec, values, peak);
  return peak;
}

void refuse_non_finite(const Model& model) {
  for (const TensorSpec& spec : model.architecture.tensors()) checked_peak(model, spec, model.read(spec));
  refuse("the activations of {} overflow fp32, although its weights are finite", model.name);
}

void check_activations(const Tensor& statistics, const TensorSpec& matrix) {
  if (!statistics.isfinite().all().item<bool>()) refuse("the activations at {} overflow fp32", matrix.name);
}

}  // namespace chmc
