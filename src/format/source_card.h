#pragma once

#include <cstdint>
#include <string_view>

#include "base/json.h"

namespace chmc {

constexpr int64_t kMaxFrontMatterBytes = int64_t{1} << 20;

/// The licence, base models, languages and tags in the front matter of a model card, as keys of a GGUF file.
Json card_keys(std::string_view readme);

}  // namespace chmc
