#pragma once

#include "format/folder_layout.h"

namespace chmc {

/// The float type of a model whose weights are `stored` so. transformers runs float16 weights in the wider type that
/// their config names, and the activations may need its range.
inline at::ScalarType running_type(at::ScalarType stored, const Json& config) {
  const bool named = config.value("dtype", Json()).is_string() || config.value("torch_dtype", Json()).is_string();
  return stored == at::kHalf && named ? config_float_type(config) : stored;
}

}  // namespace chmc
