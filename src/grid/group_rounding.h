#pragma once
// The arithmetic of rounding one group, shared by the CPU's vector loops and the CUDA kernel. It is free of tensors.
//
// Scales are searched inside the sweep: each candidate rounds the group with its errors fed forward, and the one
// that really loses least is kept. Nearby scales give unrelated rounding errors, so the scale's own bits buy
// accuracy, which a search before the sweep cannot collect.

#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/simd.h"

namespace chmc {

constexpr int kWidestPanel = 128;
constexpr int kMostCandidates = 128;
constexpr int kTableLevels = 16;
constexpr float kLargestHalf = 65504;

enum class ScaleType : uint8_t { kFloat, kHalf, kBFloat16 };

/// A GroupLayout and its search, as plain numbers.
struct GroupRule {
  float lowest;  // levels
  float highest;
  bool has_table;
  float table[kTableLevels];  // NOLINT(modernize-avoid-c-arrays): device code
  bool offsets;
  bool whole_offsets;
  ScaleType scale_type;
  float least_multiple;
  float most_multiple;
  bool signed_scales;
  int candidates;
  float narrowest;  // the candidates span these shares of the group's range
  float widest;
};

/// One tile's inputs, and the whole matrix's outputs.
struct GroupTile {
  const float* target;  // [width, height]
  int64_t width;
  int64_t height;
  const float* feedback;  // [width, width]; null for none, which allows any width
  const float* pivots;    // [width]
  const int64_t* columns;
  const int64_t* rows;
  bool search;    // choose the scales, or else read them
  float* values;  // [width, height]; null to choose scales only

  int64_t matrix_columns;
  int64_t group;
  int64_t groups;
  int64_t superblock;        // 0 for none
  const float* scale_units;  // [rows, superblocks]
  const float* offset_units;
  float* scales;  // [rows, groups], with any unit multiplied in
  float* offsets;
  uint8_t* codes;  // [rows, columns]

  CHMC_INLINE int64_t group_index(int64_t row) const { return (rows[row] * groups) + (columns[0] / group); }
};

/// What a row's candidates depend on.
struct GroupRange {
  float least;
  float most;
  float scale_unit;  // 0 without superblocks
  float offset_unit;
};

struct Scaling {
  float scale;
  float offset;
};

CHMC_INLINE float clamped(float value, float least, float most) {
  const float raised = value > least ? value : least;
  return raised < most ? raised : most;
}

/// Rounds to a float whose lowest `dropped` bits are zero.
CHMC_INLINE float shorten(float value, int dropped) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  bits = (bits + (1U << (dropped - 1))) >> dropped << dropped;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

CHMC_INLINE float representable(float value, ScaleType type) {
  const float half = fabsf(value) < 0x1p-14F ? rintf(value * 0x1p24F) * 0x1p-24F
                                             : shorten(clamped(value, -kLargestHalf, kLargestHalf), 13);
  const float wide = type == ScaleType::kBFloat16 ? shorten(value, 16) : value;
  return type == ScaleType::kHalf ? half : wide;
}

CHMC_INLINE float storable(const GroupRule& rule, float value, float unit, float least_multiple) {
  const float multiple = clamped(rintf(value * reciprocal(unit)), least_multiple, rule.most_multiple);
  return unit > 0 ? multiple * unit : representable(value, rule.scale_type);
}

CHMC_INLINE GroupRange group_range(const GroupTile& tile, int64_t row) {
  GroupRange range{.least = tile.target[row], .most = tile.target[row], .scale_unit = 0, .offset_unit = 0};
  for (int64_t j = 1; j < tile.width; ++j) {
    const float value = tile.target[(j * tile.height) + row];
    range.least = value < range.least ? value : range.least;
    range.most = value > range.most ? value : range.most;
  }
  if (tile.superblock > 0) {
    const int64_t index = ((tile.rows[row] * tile.matrix_columns) + tile.columns[0]) / tile.superblock;
    range.scale_unit = tile.scale_units[index];
    range.offset_unit = tile.offset_units[index];
  }
  return range;
}

/// Candidate 0 spans the range exactly; the others spread evenly between rule.narrowest and rule.widest of it.
CHMC_INLINE Scaling candidate_scaling(const GroupRule& rule, const GroupRange& range, int index) {
  const auto position = static_cast<float>(index);
  const float spread = (position - 0.5F) / static_cast<float>(rule.candidates > 1 ? rule.candidates - 1 : 1);
  const float share = index == 0 ? 1 : rule.narrowest + (spread * (rule.widest - rule.narrowest));
  const float steps = rule.highest - rule.lowest;

  // Without offsets the peak goes to the longer side of the levels. A 16-bit scale has few values in that span, so
  // a long search also tries the other side.
  const float peak = range.most > -range.least ? range.most : range.least;
  const float side = rule.candidates > 64 && index % 2 == 1 ? -1 : 1;
  const float symmetric = rule.signed_scales ? side * peak / rule.lowest : 2 * fabsf(peak) / steps;

  // Offsets in units have one sign, and a zero point is one of the levels.
  const float least = (range.scale_unit > 0 || rule.whole_offsets) && range.least > 0 ? 0 : range.least;
  const float width = (rule.whole_offsets && range.most < 0 ? 0 : range.most) - least;
  const float scale =
      storable(rule, share * (rule.offsets ? width / steps : symmetric), range.scale_unit, rule.least_multiple);

  // The levels' centre wanders by the golden ratio: within a step, and further where the ends are clipped.
  const float turns = position * 0.618034F;
  const float centre = least + (width / 2) + ((turns - rintf(turns)) * (scale + (fabsf(1 - share) * width / 2)));
  // The plain candidate starts at the least weight: beside an outlier, the scale's own rounding would move the rest.
  const float start = index == 0 && range.scale_unit == 0 ? least : centre - (scale * steps / 2);
  const float zero_point = clamped(rintf(-start * reciprocal(scale)), 0, steps);
  const float offset = rule.whole_offsets ? zero_point * scale : storable(rule, -start, range.offset_unit, 0);
  return {.scale = scale, .offset = rule.offsets ? offset : 0};
}

/// The nearest level and its code.
struct Level {
  float value;
  float code;
};

template <bool kTable>
CHMC_INLINE Level nearest_level(const GroupRule& rule, float position) {
  if constexpr (kTable) {
    Level level{.value = rule.table[0], .code = 0};
#pragma GCC unroll 16
    for (int code = 1; code < kTableLevels; ++code) {
      const float value = rule.table[code];
      const bool beyond = position > (rule.table[code - 1] + value) / 2;
      level.value = beyond ? value : level.value;
      level.code = beyond ? static_cast<float>(code) : level.code;
    }
    return level;
  } else {
    const float value = rintf(clamped(position, rule.lowest, rule.highest));
    return {.value = value, .code = value - rule.lowest};
  }
}

/// Independent roundings that advance in step: a vector's worth on the CPU, one for each CUDA thread.
// NOLINTBEGIN(modernize-avoid-c-arrays): device code
template <int kLanes>
struct alignas(kLanes >= 16 ? 64 : 4) Lanes {
  float weights[kWidestPanel][kLanes];  // the target on the way in, its error on the way out
  float scale[kLanes];
  float offset[kLanes];
  float loss[kLanes];  // added to
};

#ifdef __CUDACC__
using LanePack = float;
#else
using LanePack = EightFloats;
#endif

/// Column j's target with the errors of the columns before it fed in.
template <int kLanes>
CHMC_INLINE void add_feedback(const Lanes<kLanes>& lanes, const float* feedback, int width, int j, float* wanted) {
  constexpr int kPacks = kLanes * sizeof(float) / sizeof(LanePack);
  LanePack sums[kPacks];
#pragma GCC unroll 8
  for (int pack = 0; pack < kPacks; ++pack) sums[pack] = reinterpret_cast<const LanePack*>(lanes.weights[j])[pack];
  for (int k = 0; k < (feedback != nullptr ? j : 0); ++k) {
    const float share = feedback[(k * width) + j];
#pragma GCC unroll 8
    for (int pack = 0; pack < kPacks; ++pack)
      sums[pack] += share * reinterpret_cast<const LanePack*>(lanes.weights[k])[pack];
  }
#pragma GCC unroll 8
  for (int pack = 0; pack < kPacks; ++pack) reinterpret_cast<LanePack*>(wanted)[pack] = sums[pack];
}

/// Rounds `width` columns in each lane. `keep(column, lane, code, value)` is told each result.
template <bool kTable, int kLanes, typename Keep>
CHMC_INLINE void round_lanes(const GroupRule& shared_rule, const float* feedback, const float* pivots, int width,
                             Lanes<kLanes>& lanes, Keep keep) {
  const GroupRule rule = shared_rule;  // A copy cannot alias the lanes.
  float inverse[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) inverse[lane] = reciprocal(lanes.scale[lane]);
  for (int j = 0; j < width; ++j) {
    alignas(sizeof(LanePack)) float wanted[kLanes];
    add_feedback(lanes, feedback, width, j, wanted);
    const float pivot = pivots[j];
    for (int lane = 0; lane < kLanes; ++lane) {
      const Level level = nearest_level<kTable>(rule, (wanted[lane] + lanes.offset[lane]) * inverse[lane]);
      const float value = (level.value * lanes.scale[lane]) - lanes.offset[lane];
      lanes.loss[lane] += pivot * (wanted[lane] - value) * (wanted[lane] - value);
      lanes.weights[j][lane] -= value;
      keep(j, lane, level.code, value);
    }
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

/// For trials, where only the loss matters.
struct KeepNothing {
  CHMC_INLINE void operator()(int /*column*/, int /*lane*/, float /*code*/, float /*value*/) const {}
};

void round_tile_on_cpu(const GroupRule& rule, const GroupTile& tile);
/// The pointers are the current device's; the work goes on its default stream.
void round_tile_on_cuda(const GroupRule& rule, const GroupTile& tile);

}  // namespace chmc
