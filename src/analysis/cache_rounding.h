#pragma once
// Ways to round keys and values. Each rounds the vectors along the last dimension, and keeps its few scalars in fp16.

#include "model/attention.h"

namespace chmc {

/// To even steps from a vector's least to its greatest value.
CacheFilter plain_rounding(int bits);
/// TurboQuant (arXiv 2504.19874): keeps the length, and rounds the rotated direction to a Gaussian's Lloyd-Max levels.
CacheFilter turboquant(int bits, int64_t width, at::Device device);
/// Its unbiased form, which spends one of the bits on the signs of random projections of what the others leave.
CacheFilter turboquant_with_qjl(int bits, int64_t width, at::Device device);

}  // namespace chmc
