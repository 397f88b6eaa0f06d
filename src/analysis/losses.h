#pragma once
// The instruments that score a changed model beside the original.

#include "analysis/subject.h"
#include "model/attention.h"

namespace chmc {

/// The loss with the first k blocks taken from the compressed model, at up to five k, and with all of that model.
Json measure_accumulation(const Subject& subject, const Model& compressed);

/// The loss of the original model under each way to round its keys and values, at 2, 3 and 4 bits.
Json measure_kv_cache(const Subject& subject);

// Those ways. Each rounds the vectors along the last dimension, and keeps its few scalars in fp16.

/// To even steps from a vector's least to its greatest value.
CacheFilter plain_rounding(int bits);
/// TurboQuant (arXiv 2504.19874): keeps the length, and rounds the rotated direction to a Gaussian's Lloyd-Max levels.
CacheFilter turboquant(int bits, int64_t width, at::Device device);
/// Its unbiased form, which spends one of the bits on the signs of random projections of what the others leave.
CacheFilter turboquant_with_qjl(int bits, int64_t width, at::Device device);

}  // namespace chmc
