#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/architecture.h"

namespace chmc {

/// What a GGUF file says of a model besides its weights.
struct GgufSettings {
  /// Whole numbers are stored as u32, in lists as i32, or else in a type that they fit; others as f32.
  Json keys = Json::object();
  std::map<std::string, std::vector<double>> rope_divisors;  // by tensor name
  std::vector<std::string> warnings;                         // where llama.cpp will depart from the original
};

/// Refuses, by name, what llama.cpp would compute differently from transformers. Where that shows only beyond some
/// length, the context is limited instead.
GgufSettings gguf_settings(const Architecture& architecture);

}  // namespace chmc
