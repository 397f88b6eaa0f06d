#pragma once

#include <cstdint>
#include <vector>

namespace chmc {

enum class RopeKind : uint8_t { kDefault, kLinear, kLlama3, kYarn, kLongRope, kDynamic };

/// A rotary position embedding. Dimension j of a head is paired with j + dimensions / 2.
struct Rope {
  RopeKind kind = RopeKind::kDefault;
  int64_t dimensions = 0;  // leading dimensions of a head that are rotated; 0 for a layer without rope
  double base = 10000;
  double factor = 1;
  double amplitude = 1;  // multiplies cos and sin
  int64_t original_positions = 0;
  double low_frequency_factor = 1;  // llama3
  double high_frequency_factor = 4;
  double beta_fast = 32;  // yarn
  double beta_slow = 1;
  bool truncate = true;
  std::vector<double> short_factors;  // longrope, [dimensions / 2]
  std::vector<double> long_factors;

  /// Radians per position, [dimensions / 2], in a sequence of `length` tokens.
  std::vector<double> frequencies(int64_t length) const;

  bool operator==(const Rope&) const = default;
};

}  // namespace chmc
