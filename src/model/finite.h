#pragma once

#include "model/model.h"

namespace chmc {

/// The largest magnitude in a tensor of the model. Refuses a NaN or an infinity, with the tensor's name.
/// Warns of one that is all zeros, or has a long run of them: it may be silenced or padded on purpose, or damaged.
double checked_peak(const Model& model, const TensorSpec& spec, const Tensor& values);

/// For a model whose outputs came out non-finite: names the first tensor that is not finite, if one is to blame.
[[noreturn]] void refuse_non_finite(const Model& model);

/// Refuses statistics that overflowed on the way into `matrix`.
void check_activations(const Tensor& statistics, const TensorSpec& matrix);

}  // namespace chmc
