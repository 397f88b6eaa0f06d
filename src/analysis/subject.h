#pragma once

#include <optional>

#include "model/model.h"

namespace chmc {

/// What an analysis looks at.
struct Subject {
  Model model;
  std::optional<Model> compressed;  // with the same blocks
  Tensor tokens;                    // [sequences, length] int64; undefined if no instrument reads text
  at::Device device = at::kCPU;
};

}  // namespace chmc
