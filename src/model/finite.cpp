#include "model/finite.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"

namespace chmc {

double checked_peak(const Model& model, const TensorSpec& spec, const Tensor& values) {
  const double least = to_number(values.min());
  const double most = to_number(values.max());
  if (!std::isfinite(least) || !std::isfinite(most))
    refuse("{}: tensor {} holds a NaN or an infinity", model.name, spec.name);
  return std::max(-least, most);
}

void refuse_non_finite(const Model& model) {
  for (const TensorSpec& spec : model.architecture.tensors()) checked_peak(model, spec, model.read(spec));
  refuse("the activations of {} overflow fp32, although its weights are finite", model.name);
}

void check_activations(const Tensor& statistics, const TensorSpec& matrix) {
  if (!statistics.isfinite().all().item<bool>()) refuse("the activations at {} overflow fp32", matrix.name);
}

}  // namespace chmc
