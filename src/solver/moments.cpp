#include "solver/moments.h"

#include <algorithm>

#include "base/product.h"
#include "base/workers.h"

namespace chmc {

Moments::Moments(int64_t width, const at::TensorOptions& options)
    : products_(at::zeros({width, width}, options)), sum_(at::zeros({width}, options)) {}

void Moments::add(const Tensor& inputs) {
  const Tensor rows = inputs.reshape({-1, sum_.size(0)});
  add_gram_product(products_, rows);
  sum_.add_(rows.sum(0));
  tokens_ += rows.size(0);
}

InputStatistics Moments::finish(int64_t tokens) && {
  tokens_ = workers().sum(tokens_);
  if (tokens_ > 0) {
    workers().sum(products_);
    workers().sum(sum_);
  }
  constexpr int64_t kStrip = 128;  // mirrored at a time, within the cache
  for (int64_t first = 0; first < sum_.size(0); first += kStrip) {
    const Tensor strip = products_.slice(0, first, first + kStrip);
    const Tensor square = strip.slice(1, first, first + kStrip);
    square.copy_(square.triu() + square.triu(1).t());
    products_.slice(0, first + kStrip).slice(1, first, first + kStrip).copy_(strip.slice(1, first + kStrip).t());
  }
  const int64_t divisor = std::max<int64_t>(workers().sum(tokens), 1);
  return {.covariance = std::move(products_).div_(divisor), .mean = sum_ / divisor, .tokens = tokens_};
}

}  // namespace chmc
