#pragma once

#include <functional>

#include "base/tensor.h"
#include "model/architecture.h"

namespace chmc {

/// One layer's keys and values of the tokens so far, for sampling one token at a time.
struct KeyValueCache {
  int64_t capacity = 0;  // the sequences' final length
  int64_t length = 0;
  Tensor keys;  // [sequences, key-value heads, capacity, head width]
  Tensor values;
};

/// All [sequences, length, heads, head width], before rope.
struct AttentionInputs {
  Tensor queries;
  Tensor keys;
  Tensor values;
};

/// Replaces keys or values as a runtime would cache them: [sequences, heads, length, head width], after rope.
using CacheFilter = std::function<Tensor(const Tensor&)>;

/// Causal attention, to [sequences, length, heads * head width]. With a cache, the length must be 1.
Tensor attend(const Architecture& architecture, const SublayerSpec& spec, const AttentionInputs& inputs,
              KeyValueCache* cache, const CacheFilter& filter);

}  // namespace chmc
