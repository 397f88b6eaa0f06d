#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/json.h"

namespace chmc {

constexpr const char* kRopeDivisors = "rope_freqs.weight";
constexpr const char* kShortRopeDivisors = "rope_factors_short.weight";
constexpr const char* kLongRopeDivisors = "rope_factors_long.weight";

/// The limit of llama.cpp on blocks, and on the experts of one.
constexpr int64_t kMaxGgufCount = 512;

/// What llama.cpp multiplies cos and sin by under yarn, besides rope.scaling.attn_factor.
inline double yarn_amplitude(double factor) { return factor > 1 ? 1 + 0.1 * std::log(factor) : 1; }

/// What the config of a GGUF model depends on besides its keys. Each is asked only about tensors that llama.cpp loads.
struct GgufContents {
  int64_t vocabulary = 0;
  std::function<bool(const std::string& tensor)> has;
  std::function<std::vector<double>(const std::string& tensor)> divisors;  // empty if the tensor is absent
};

/// The config under which transformers computes what llama.cpp computes from a file with these keys.
Json gguf_config(const Json& keys, const GgufContents& contents);

}  // namespace chmc
