#include <cmath>
#include <functional>

#include "grid/entropy_stream.h"

namespace chmc::entropy {
namespace {

std::vector<float> powers_of(const std::vector<int32_t>& exponents) {
  std::vector<float> powers(exponents.size());
  std::ranges::transform(exponents, powers.begin(), power_of);
  return powers;
}

}  // namespace

float power_of(int32_t exponent) {
  constexpr std::array<float, 8> kEighths{32768, 35734, 38968, 42495, 46341, 50535, 55109, 60097};
  return std::ldexp(kEighths[exponent & 7], (exponent >> 3) - 15);
}

std::vector<int32_t> Lines::levels() const {
  std::vector<int32_t> levels(steps.size());
  std::ranges::transform(widths, steps, levels.begin(), std::minus());
  return levels;
}

std::vector<float> Lines::step_sizes() const { return powers_of(steps); }

Tensor Lines::width_sizes() const { return at::tensor(powers_of(widths)).unsqueeze(1); }

int32_t Layout::lowest_level() const {
  return level_of(std::ranges::min(rows.levels()), std::ranges::min(columns.levels()));
}

int32_t Layout::highest_level() const {
  return level_of(std::ranges::max(rows.levels()), std::ranges::max(columns.levels()));
}

std::vector<Block> blocks_of(const Layout& layout) {
  std::vector<Block> blocks;
  for (int64_t top = 0; top < layout.rows.size(); top += kBlockSide) {
    for (int64_t left = 0; left < layout.columns.size(); left += kBlockSide) {
      blocks.push_back({.top = top,
                        .left = left,
                        .height = std::min(kBlockSide, layout.rows.size() - top),
                        .width = std::min(kBlockSide, layout.columns.size() - left)});
    }
  }
  return blocks;
}

}  // namespace chmc::entropy
