#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace chmc {
namespace {

/// How many turns a frequency makes over the positions that the model was first trained on.
double turns(const Rope& rope, double frequency) {
  return static_cast<double>(rope.original_positions) * frequency / (2 * std::numbers::pi);
}

/// Divides `share` of a frequency by the factor, and keeps the rest.
double stretch(const Rope& rope, double frequency, double share) {
  share = std::clamp(share, 0.0, 1.0);
  return frequency * (1 - share + (share / rope.factor));
}

double llama3_share(const Rope& rope, double frequency) {
  return (rope.high_frequency_factor - turns(rope, frequency)) /
         (rope.high_frequency_factor - rope.low_frequency_factor);
}

/// A ramp between the pairs that make beta_fast and beta_slow turns (Peng et al., 2023).
double yarn_share(const Rope& rope, int64_t pair) {
  const auto dimensions = static_cast<double>(rope.dimensions);
  const auto pair_with = [&](double beta) {
    return dimensions * std::log(turns(rope, 1) / beta) / (2 * std::log(rope.base));
  };
  const double fast = pair_with(rope.beta_fast);
  const double slow = pair_with(rope.beta_slow);
  const double first = std::max(rope.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(rope.truncate ? std::ceil(slow) : slow, dimensions - 1);
  return (static_cast<double>(pair) - first) / (last == first ? 0.001 : last - first);
}

double base_at(const Rope& rope, int64_t length) {
  if (rope.kind != RopeKind::kDynamic || length <= rope.original_positions) return rope.base;
  const double excess = (static_cast<double>(length) / static_cast<double>(rope.original_positions)) - 1;
  const auto dimensions = static_cast<double>(rope.dimensions);
  return rope.base * std::pow((rope.factor * excess) + 1, dimensions / (dimensions - 2));
}

double pair_frequency(const Rope& rope, int64_t pair, int64_t length) {
  const double plain =
      std::pow(base_at(rope, length), -2 * static_cast<double>(pair) / static_cast<double>(rope.dimensions));
  switch (rope.kind) {
    case RopeKind::kLinear:
      return plain / rope.factor;
    case RopeKind::kLlama3:
      return stretch(rope, plain, llama3_share(rope, plain));
    case RopeKind::kYarn:
      return stretch(rope, plain, yarn_share(rope, pair));
    case RopeKind::kLongRope:
      return plain / (length > rope.original_positions ? rope.long_factors : rope.short_factors)[pair];
    case RopeKind::kDefault:
    case RopeKind::kDynamic:
      break;
  }
  return plain;
}

}  // namespace

std::vector<double> Rope::frequencies(int64_t length) const {
  std::vector<double> result(dimensions / 2);
  for (int64_t pair = 0; pair < dimensions / 2; ++pair) result[pair] = pair_frequency(*this, pair, length);
  return result;
}

}  // namespace chmc
