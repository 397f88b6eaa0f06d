#include "calibration/spread.h"

#include <algorithm>
#include <random>

#include "model/tokens.h"

namespace chmc {

Tensor spread_windows(const std::vector<Token>& text, std::optional<Token> bos, int64_t count, int64_t length,
                      std::optional<uint64_t> seed) {
  const int64_t span = std::min(length - (bos ? 1 : 0), std::ssize(text));
  count = std::min(count, std::ssize(text) / span);
  const int64_t stride = std::ssize(text) / count;
  std::mt19937_64 random(seed.value_or(0));
  std::vector<Token> tokens;
  for (int64_t index = 0; index < count; ++index) {
    const auto start =
        text.begin() + (index * stride) + (seed ? static_cast<int64_t>(random() % (stride - span + 1)) : 0);
    if (bos) tokens.push_back(*bos);
    tokens.insert(tokens.end(), start, start + span);
  }
  return token_tensor(tokens).view({count, -1});
}

Tensor thin_out(const Tensor& windows, int64_t tokens) {
  constexpr int64_t kLeastWindows = 4;
  const int64_t count = std::min(windows.size(0), std::max(kLeastWindows, tokens / windows.size(1)));
  // Golden-ratio steps cover the windows evenly, without falling in with any period in their kinds.
  const Tensor picks = (at::arange(windows.size(0), at::kDouble) * 0.6180339887).frac().argsort().narrow(0, 0, count);
  return windows.index_select(0, picks).slice(1, 0, std::max<int64_t>(2, tokens / count)).contiguous();
}

}  // namespace chmc
