#pragma once

#include <optional>
#include <set>
#include <string>

#include "model/model.h"

namespace chmc {

/// What an analysis looks at, and with what.
struct Subject {
  Model model;
  std::optional<Model> compressed;  // with the same blocks
  std::set<std::string> instruments;
  Tensor tokens;  // [sequences, length] int64; undefined if no instrument reads text
  at::Device device = at::kCPU;

  bool wants(const std::string& instrument) const { return instruments.contains(instrument); }
};

}  // namespace chmc
