#include "grid/lloyd_max.h"

#include <cmath>
#include <numbers>

namespace chmc {

std::vector<float> lloyd_max_levels(int bits) {
  constexpr double kFarOut = 40;
  constexpr int kIterations = 1000;
  const size_t count = size_t{1} << bits;
  const auto density = [](double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); };
  const auto tail = [](double x) { return std::erfc(x / std::numbers::sqrt2) / 2; };

  std::vector<double> levels(count);
  for (size_t i = 0; i < count; ++i)
    levels[i] = bits * (((2.0 * static_cast<double>(i) + 1) / static_cast<double>(count)) - 1) * 0.6;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    double below = -kFarOut;
    for (size_t i = 0; i < count; ++i) {
      const double above = i + 1 < count ? (levels[i] + levels[i + 1]) / 2 : kFarOut;
      levels[i] = (density(below) - density(above)) / (tail(below) - tail(above));
      below = above;
    }
  }
  return {levels.begin(), levels.end()};
}

}  // namespace chmc
