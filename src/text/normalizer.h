#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace chmc {

/// The "normalizer" of a tokenizer.json: rewrites text before it is cut into words.
class Normalizer {
 public:
  explicit Normalizer(const Json& description);

  std::string apply(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
};

}  // namespace chmc
