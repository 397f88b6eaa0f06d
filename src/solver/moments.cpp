#include "solver/moments.h"

#include <algorithm>

namespace chmc {
namespace {

/// Narrow strips waste least on the diagonal; below this, products lose speed.
int64_t strip_width(int64_t width) { return std::max<int64_t>(96, width / 12 / 16 * 16); }

}  // namespace

Moments::Moments(int64_t width, const at::TensorOptions& options)
    : products_(at::zeros({width, width}, options)), sum_(at::zeros({width}, options)) {}

void Moments::add(const Tensor& inputs) {
  const int64_t width = sum_.size(0);
  const int64_t strip = strip_width(width);
  const Tensor rows = inputs.reshape({-1, width});
  for (int64_t first = 0; first < width; first += strip) {
    products_.slice(0, first, first + strip)
        .slice(1, first)
        .addmm_(rows.slice(1, first, first + strip).t(), rows.slice(1, first));
  }
  sum_.add_(rows.sum(0));
  tokens_ += rows.size(0);
}

InputStatistics Moments::finish(int64_t tokens) && {
  const int64_t strip = strip_width(sum_.size(0));
  for (int64_t first = 0; first < sum_.size(0); first += strip) {
    products_.slice(0, first + strip)
        .slice(1, first, first + strip)
        .copy_(products_.slice(0, first, first + strip).slice(1, first + strip).t());
  }
  const int64_t divisor = std::max<int64_t>(tokens, 1);
  return {.covariance = std::move(products_).div_(divisor), .mean = sum_ / divisor, .tokens = tokens_};
}

}  // namespace chmc
