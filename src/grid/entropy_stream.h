#pragma once
// The stream of the entropy-coded grid, which docs/chmc-format.md specifies. It holds one plane of integer codes for
// the matrix, and two more for its low-rank factors. Every exponent counts eighths of an octave.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/simd.h"
#include "base/tensor.h"

namespace chmc::entropy {

constexpr int64_t kMaxSide = int64_t{1} << 24;  // rows, or columns
constexpr int64_t kMaxRank = 1024;
constexpr int32_t kMaxExponent = 120 * 8;

/// A plane is coded in square blocks that decode by themselves; each column's trellis starts afresh in each.
constexpr int64_t kBlockSide = 1024;
/// A block's columns take turns on this many rANS states, which stay at or above kStateFloor.
constexpr int64_t kLanes = 32;
constexpr int kWordBits = 16;
constexpr uint32_t kStateFloor = 1U << kWordBits;

/// An entry's level says how wide its code's distribution is: one step at kUnitLevel, and twice that 8 levels up.
constexpr int32_t kLevels = 192;
constexpr int32_t kUnitLevel = 24;
constexpr int32_t kFirstRawLevel = 64;
constexpr int32_t kGainUnit = 1024;
constexpr int32_t kMaxGain = 2 * kGainUnit;

CHMC_INLINE int32_t level_of(int32_t row_level, int32_t column_level) {
  return std::min(std::max(row_level + column_level + kUnitLevel, 0), kLevels - 1);
}

/// How many low bits of a halved code go uncoded at this level.
CHMC_INLINE int32_t raw_bits(int32_t level) { return std::max((level - kFirstRawLevel + 8) >> 3, 0); }

/// 2^(exponent / 8), the same on every machine.
float power_of(int32_t exponent);

/// The exponents of the rows, or of the columns. An entry's are the sum of its row's and its column's.
struct Lines {
  std::vector<int32_t> steps;
  std::vector<int32_t> widths;  // the scale of the values themselves

  int64_t size() const { return std::ssize(steps); }
  std::vector<int32_t> levels() const;
  std::vector<float> step_sizes() const;
  /// [size, 1] fp32.
  Tensor width_sizes() const;
};

/// What a plane's codes mean: entry (r, j) is code * gains[level] / kGainUnit * column step * row step.
struct Layout {
  Lines rows;
  Lines columns;
  /// Below this level nearly all codes are zero, which a trellis cannot allow: they are even, and it passes them by.
  int32_t first_trellis_level = 0;
  std::array<int32_t, kLevels> gains{};

  int32_t lowest_level() const;
  int32_t highest_level() const;
};

struct Block {
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;

  int64_t lanes() const { return std::min(width, kLanes); }
};

std::vector<Block> blocks_of(const Layout& layout);

struct Plane {
  Layout layout;
  Tensor codes;  // [columns, rows] int32
};

/// The matrix is its plane plus (row widths * left) * (column widths * right)^T, with that plane's widths.
struct Factors {
  Plane left;   // of [rows, rank]
  Plane right;  // of [columns, rank]
};

/// uint8, of one dimension.
Tensor write_stream(const Plane& plane, const std::optional<Factors>& factors);
/// [rows, columns] fp32. Refuses a stream of another shape, and one that breaks the format's rules.
Tensor read_stream(const Tensor& stream, int64_t rows, int64_t columns);

}  // namespace chmc::entropy
