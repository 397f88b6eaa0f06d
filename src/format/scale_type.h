#pragma once

#include "model/model.h"

namespace chmc {

/// The type of the int grids' scales. Runtimes cast them to the type that they run the model in, so an fp32 model
/// takes bf16, which that cast leaves exact. Not with experts, which transformers would round to the scales' type.
inline at::ScalarType scale_type(const Model& model) {
  const bool narrows = model.float_type == at::kFloat && model.architecture.experts_per_token == 0;
  return narrows ? at::kBFloat16 : model.float_type;
}

}  // namespace chmc
