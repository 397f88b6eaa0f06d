#include "model/attention.h"

#include <ATen/Parallel.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "base/simd.h"

namespace chmc {
namespace {

constexpr int64_t kQueryBand = 128;

/// The turn of each position, as [length, 1, rope dimensions / 2].
struct Turns {
  Tensor cosines;
  Tensor sines;
};

Turns turns_of(const Rope& rope, int64_t first, int64_t count, int64_t whole_length, at::Device device) {
  // In fp32, as transformers takes them.
  const Tensor frequencies = at::tensor(rope.frequencies(whole_length)).to(device, at::kFloat);
  const Tensor angles = at::arange(first, first + count, frequencies.options()).outer(frequencies).unsqueeze(1);
  return {.cosines = angles.cos().mul_(rope.amplitude), .sines = angles.sin().mul_(rope.amplitude)};
}

Tensor turned(const Tensor& heads, const Turns& turns) {
  const int64_t half = turns.cosines.size(2);
  const Tensor front = heads.narrow(3, 0, half);
  const Tensor back = heads.narrow(3, half, half);
  return at::cat({(front * turns.cosines).addcmul_(back, turns.sines, -1),
                  (back * turns.cosines).addcmul_(front, turns.sines), heads.slice(3, 2 * half)},
                 3);
}

constexpr int64_t kStrip = 32;  // of a head's width, in four registers

CHMC_INLINE const EightFloats* eights(const float* values) { return reinterpret_cast<const EightFloats*>(values); }

/// result = left * right for a few rows on the left. One of the right's strides is 1, along whole strips.
CHMC_VECTORISED void multiply_few_rows(at::TensorAccessor<float, 2> left, at::TensorAccessor<float, 2> right,
                                       float* result) {
  const int64_t depth = right.size(0);
  const int64_t columns = right.size(1);
  const int64_t stride = std::max(right.stride(0), right.stride(1));
  for (int64_t row = 0; row < left.size(0); ++row, result += columns) {
    const float* ours = left[row].data();
    for (int64_t column = 0; right.stride(0) == 1 && column < columns; ++column) {
      const float* theirs = right.data() + (column * stride);
      EightFloats sum{};
      for (int64_t k = 0; k < depth; k += kStrip) {
        for (int part = 0; part < 4; ++part) sum += eights(ours + k)[part] * eights(theirs + k)[part];
      }
      sum += __builtin_shufflevector(sum, sum, 4, 5, 6, 7, 0, 1, 2, 3);
      sum += __builtin_shufflevector(sum, sum, 2, 3, 0, 1, 6, 7, 4, 5);
      result[column] = sum[0] + sum[1];
    }
    for (int64_t column = 0; right.stride(0) != 1 && column < columns; column += kStrip) {
      EightFloats sums[4] = {};  // NOLINT(modernize-avoid-c-arrays): registers
      for (int64_t k = 0; k < depth; ++k) {
        const float* theirs = right.data() + (k * stride) + column;
        __builtin_prefetch(theirs + (16 * stride));
        __builtin_prefetch(theirs + (16 * stride) + 16);
        for (int part = 0; part < 4; ++part) sums[part] += ours[k] * eights(theirs)[part];
      }
      for (int part = 0; part < 4; ++part) reinterpret_cast<EightFloats*>(result + column)[part] = sums[part];
    }
  }
}

/// matmul() over [sequences, heads]. Sampling has one query for each head, which MKL multiplies without vectors.
Tensor multiply_heads(const Tensor& left, const Tensor& right) {
  constexpr int64_t kFewRows = 16;
  const bool whole_strips =
      right.size(right.stride(2) == 1 ? 2 : 3) % kStrip == 0 && right.stride(2) != right.stride(3);
  if (!whole_strips || !left.is_cpu() || left.requires_grad() || left.size(2) > kFewRows || !left.is_contiguous())
    return left.matmul(right);
  Tensor result = at::empty({left.size(0), left.size(1), left.size(2), right.size(3)});
  auto lefts = left.accessor<float, 4>();
  auto rights = right.accessor<float, 4>();
  auto results = result.accessor<float, 4>();
  at::parallel_for(0, left.size(0), 1, [&](int64_t first, int64_t last) {
    for (int64_t sequence = first; sequence < last; ++sequence) {
      for (int64_t head = 0; head < lefts.size(1); ++head) {
        multiply_few_rows(lefts[sequence][head], rights[sequence][head], results[sequence][head].data());
      }
    }
  });
  return result;
}

/// Attention with the scores in memory, a band of queries at a time; each band meets only the keys that it can see.
/// All [sequences, heads, length, head width]; the queries are the last of the keys' positions.
Tensor attend_in_bands(const Architecture& architecture, int64_t window, const Tensor& queries, const Tensor& keys,
                       const Tensor& values) {
  const int64_t past = keys.size(2) - queries.size(2);
  std::vector<Tensor> bands;
  for (int64_t start = 0; start < queries.size(2); start += kQueryBand) {
    const Tensor band = queries.slice(2, start, start + kQueryBand) * architecture.attention_scale;
    const int64_t count = band.size(2);
    const int64_t first_key = window > 0 ? std::max<int64_t>(0, past + start - window + 1) : 0;
    const int64_t last_key = past + start + count;
    // The query heads that share a key head go into one product.
    Tensor scores = multiply_heads(band.reshape({band.size(0), keys.size(1), -1, band.size(3)}),
                                   keys.slice(2, first_key, last_key).mT());
    if (const double cap = architecture.attention_cap; cap > 0) scores = (scores / cap).tanh() * cap;
    if (count > 1) {
      const auto positions = scores.options().dtype(at::kLong);
      const Tensor distance =
          at::arange(past + start, last_key, positions).unsqueeze(1) - at::arange(first_key, last_key, positions);
      const Tensor unseen = (distance < 0).logical_or(distance >= (window > 0 ? window : last_key));
      scores.unflatten(2, {-1, count}).masked_fill_(unseen, -std::numeric_limits<float>::infinity());
    }
    bands.push_back(multiply_heads(scores.softmax(3), values.slice(2, first_key, last_key)).view(band.sizes()));
  }
  return bands.size() == 1 ? bands[0] : at::cat(bands, 2);
}

Tensor appended(Tensor& store, const KeyValueCache& cache, const Tensor& fresh) {
  if (!store.defined())
    store = at::empty({fresh.size(0), fresh.size(1), cache.capacity, fresh.size(3)}, fresh.options());
  store.narrow(2, cache.length, 1).copy_(fresh);
  return store.narrow(2, 0, cache.length + 1);
}

}  // namespace

Tensor attend(const Architecture& architecture, const SublayerSpec& spec, const AttentionInputs& inputs,
              KeyValueCache* cache, const CacheFilter& filter) {
  auto [queries, keys, values] = inputs;
  const int64_t length = queries.size(1);
  if (spec.rope.dimensions > 0) {
    const Turns turns = cache != nullptr ? turns_of(spec.rope, cache->length, 1, cache->capacity, queries.device())
                                         : turns_of(spec.rope, 0, length, length, queries.device());
    queries = turned(queries, turns);
    keys = turned(keys, turns);
  }
  queries = queries.transpose(1, 2);
  keys = filter ? filter(keys.transpose(1, 2)) : keys.transpose(1, 2);
  values = filter ? filter(values.transpose(1, 2)) : values.transpose(1, 2);
  if (cache != nullptr) {
    keys = appended(cache->keys, *cache, keys);
    values = appended(cache->values, *cache, values);
    ++cache->length;
  }
  const bool plain = cache == nullptr && architecture.attention_cap == 0 && (spec.window == 0 || spec.window >= length);
  const Tensor mixed = plain ? at::scaled_dot_product_attention(queries, keys, values, {}, 0, /*is_causal=*/true,
                                                                architecture.attention_scale, /*enable_gqa=*/true)
                             : attend_in_bands(architecture, spec.window, queries, keys, values);
  return mixed.transpose(1, 2).flatten(2);
}

}  // namespace chmc
