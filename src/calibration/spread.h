#pragma once

#include <optional>
#include <vector>

#include "base/tensor.h"
#include "text/tokenizer.h"

namespace chmc {

/// [windows, length] int64: up to `count` windows spread evenly over the text from its start, or moved by a seed,
/// each opened by `bos` if there is one. A short text gives fewer windows, or one shorter one.
Tensor spread_windows(const std::vector<Token>& text, std::optional<Token> bos, int64_t count, int64_t length,
                      std::optional<uint64_t> seed);

/// About `tokens` tokens of these windows, from at least a few of them.
Tensor thin_out(const Tensor& windows, int64_t tokens);

}  // namespace chmc
