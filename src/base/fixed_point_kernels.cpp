#include "base/fixed_point_kernels.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/simd.h"

namespace chmc::fixed_point {
namespace {

// Two runs of at most this length have a product below 2^31 (Cauchy-Schwarz). Partial sums may wrap; the total cannot.
constexpr float kLongestCodes = 46300;
constexpr float kLargestCode = 32767;
constexpr int64_t kPairCodes = 2 * kPanelRows;

using Row = std::array<float, kPanelRows>;
using Tile = std::array<Row, kPanelRows>;

/// One run of one panel.
struct Run {
  const float* values;
  int64_t rows;
  int64_t depth;
  int16_t* codes;
  float* scales;
  int64_t pairs;
};

/// `energy` is the sum of squares in units of the peak. A NaN or an infinity makes the scale NaN.
CHMC_INLINE float scale_for(float peak, float energy) {
  const float by_length = std::sqrt(energy) / kLongestCodes;
  return peak * (1 / kLargestCode > by_length ? 1 / kLargestCode : by_length);
}

CHMC_INLINE int32_t code_of(float value, float inverse) { return static_cast<int32_t>(rintf(value * inverse)); }

using Pairs = int32_t __attribute__((vector_size(32), aligned(2), may_alias));

/// Eight pairs of each of eight rows of `from` become eight rows of each of eight pairs, by three perfect shuffles.
CHMC_INLINE void transpose_pairs(const int16_t* from, int16_t* to) {
  // NOLINTBEGIN(modernize-avoid-c-arrays): registers
  Pairs rows[8];
  for (int64_t row = 0; row < 8; ++row) rows[row] = *reinterpret_cast<const Pairs*>(from + (row * kLongestRun));
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    Pairs mixed[8];
    for (int64_t row = 0; row < 4; ++row) {
      mixed[2 * row] = __builtin_shufflevector(rows[row], rows[row + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[(2 * row) + 1] = __builtin_shufflevector(rows[row], rows[row + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
    for (int row = 0; row < 8; ++row) rows[row] = mixed[row];
  }
  for (int64_t pair = 0; pair < 8; ++pair) *reinterpret_cast<Pairs*>(to + (pair * kPairCodes)) = rows[pair];
  // NOLINTEND(modernize-avoid-c-arrays)
}

/// For a matrix whose rows lie together in memory.
CHMC_VECTORISED void pack_rows(const Run& run, int64_t stride) {
  const int64_t depth = run.depth;
  std::array<int16_t, kPanelRows * kLongestRun> codes;
  if (run.rows < kPanelRows || depth < 2 * run.pairs) codes = {};
  std::fill_n(run.scales, kPanelRows, 0.0F);
  Row units{};
  for (int64_t row = 0; row < run.rows; ++row) {
    const float* values = run.values + (row * stride);
    uint32_t peak = 0;  // Magnitudes order as their bits do, and integers reduce faster.
    for (int64_t k = 0; k < depth; ++k) peak = std::max(peak, std::bit_cast<uint32_t>(values[k]) & 0x7FFFFFFFU);
    run.scales[row] = std::bit_cast<float>(peak);
    units[row] = reciprocal(run.scales[row]);
  }
  for (int64_t row = 0; row < run.rows; ++row) {
    const float* values = run.values + (row * stride);
    const float unit = units[row];
    float energy = 0;
#pragma omp simd reduction(+ : energy)
    for (int64_t k = 0; k < depth; ++k) energy += (values[k] * unit) * (values[k] * unit);
    run.scales[row] = scale_for(run.scales[row], energy);
  }
  for (int64_t row = 0; row < run.rows; ++row) {
    const float* values = run.values + (row * stride);
    const float inverse = reciprocal(run.scales[row]);
    for (int64_t k = 0; k < depth; ++k)
      codes[(row * kLongestRun) + k] = static_cast<int16_t>(code_of(values[k], inverse));
  }
  for (int64_t pair = 0; pair < run.pairs; pair += 8) {
    for (const int64_t row : {0, 8})
      transpose_pairs(&codes[(row * kLongestRun) + (2 * pair)], run.codes + (pair * kPairCodes) + (2 * row));
  }
}

/// For a matrix whose columns lie together in memory.
CHMC_VECTORISED void pack_columns(const Run& run, int64_t stride) {
  std::array<Row, kLongestRun> values;
  for (int64_t k = 0; k < 2 * run.pairs; ++k) {
    if (k < run.depth && run.rows == kPanelRows) {
      std::copy_n(run.values + (k * stride), kPanelRows, values[k].begin());
    } else {
      values[k] = {};
      if (k < run.depth) std::copy_n(run.values + (k * stride), run.rows, values[k].begin());
    }
  }
  Row peaks{};
  Row energies{};
  Row inverses;
  for (int64_t k = 0; k < run.depth; ++k) {
#pragma omp simd
    for (int row = 0; row < kPanelRows; ++row)
      peaks[row] = std::abs(values[k][row]) > peaks[row] ? std::abs(values[k][row]) : peaks[row];
  }
  for (int row = 0; row < kPanelRows; ++row) inverses[row] = reciprocal(peaks[row]);
  for (int64_t k = 0; k < run.depth; ++k) {
#pragma omp simd
    for (int row = 0; row < kPanelRows; ++row)
      energies[row] += (values[k][row] * inverses[row]) * (values[k][row] * inverses[row]);
  }
  for (int row = 0; row < kPanelRows; ++row) {
    run.scales[row] = scale_for(peaks[row], energies[row]);
    inverses[row] = reciprocal(run.scales[row]);
  }
  for (int64_t pair = 0; pair < run.pairs; ++pair) {
    int16_t* codes = run.codes + (pair * kPairCodes);
#pragma omp simd
    for (int64_t row = 0; row < kPanelRows; ++row) {
      codes[2 * row] = static_cast<int16_t>(code_of(values[2 * pair][row], inverses[row]));
      codes[(2 * row) + 1] = static_cast<int16_t>(code_of(values[(2 * pair) + 1][row], inverses[row]));
    }
  }
}

#ifdef __x86_64__
// NOLINTBEGIN(modernize-avoid-c-arrays, portability-simd-intrinsics): registers
/// The product of one panel of each side, four rows at a time.
__attribute__((target("avx2,fma"))) void multiply_panels(const Panels& left, const Panels& right, Tile& tile) {
  constexpr int64_t kRows = 4;
  const int64_t run_codes = left.pairs * kPairCodes;
  for (int64_t run = 0; run < left.runs; ++run) {
    for (int64_t first = 0; first < kPanelRows; first += kRows) {
      const int16_t* ours = left.codes + (run * run_codes) + (2 * first);
      const int16_t* theirs = right.codes + (run * run_codes);
      __m256i sums[kRows][2] = {};
#pragma GCC unroll 2
      for (int64_t at = 0; at < run_codes; at += kPairCodes) {
        const __m256i front = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(theirs + at));
        const __m256i back = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(theirs + at + kPanelRows));
#pragma GCC unroll 4
        for (int64_t row = 0; row < kRows; ++row) {
          const __m256i pair = _mm256_broadcastd_epi32(_mm_loadu_si32(ours + at + (2 * row)));
          sums[row][0] = _mm256_add_epi32(sums[row][0], _mm256_madd_epi16(pair, front));
          sums[row][1] = _mm256_add_epi32(sums[row][1], _mm256_madd_epi16(pair, back));
          asm(""
              : "+x"(sums[row][0]), "+x"(sums[row][1]));  // Keeps the compiler from regrouping the sums and spilling.
        }
      }
#pragma GCC unroll 4
      for (int64_t row = 0; row < kRows; ++row) {
        const __m256 scale = _mm256_set1_ps(left.scales[(run * kPanelRows) + first + row]);
        for (int64_t half = 0; half < 2; ++half) {
          float* total = &tile[first + row][8 * half];
          const __m256 sum = _mm256_mul_ps(_mm256_cvtepi32_ps(sums[row][half]), scale);
          const __m256 their_scales = _mm256_loadu_ps(right.scales + (run * kPanelRows) + (8 * half));
          _mm256_storeu_ps(total, _mm256_fmadd_ps(sum, their_scales, _mm256_loadu_ps(total)));
        }
      }
    }
  }
}
// NOLINTEND(modernize-avoid-c-arrays, portability-simd-intrinsics)
#else
void multiply_panels(const Panels&, const Panels&, Tile&) { __builtin_trap(); }  // is_fastest() is false here.
#endif

Panels panel_at(const Panels& all, int64_t index) {
  return {.codes = all.codes + (index * all.runs * all.pairs * kPairCodes),
          .scales = all.scales + (index * all.runs * kPanelRows),
          .rows = std::min(kPanelRows, all.rows - (index * kPanelRows)),
          .runs = all.runs,
          .pairs = all.pairs};
}

int64_t panel_count(const Panels& all) { return (all.rows + kPanelRows - 1) / kPanelRows; }

CHMC_VECTORISED void multiply_tile(const Panels& left, const Panels& right, float* corner, int64_t stride, bool add) {
  for (int64_t row = 0; row < left.rows; ++row) __builtin_prefetch(corner + (row * stride), 1);
  alignas(32) Tile tile{};
  multiply_panels(left, right, tile);
  for (int64_t row = 0; row < left.rows; ++row) {
    float* values = corner + (row * stride);
    if (add) {
      for (int64_t column = 0; column < right.rows; ++column) values[column] += tile[row][column];
    } else if (right.rows == kPanelRows) {
      std::ranges::copy(tile[row], values);
    } else {
      std::copy_n(tile[row].begin(), right.rows, values);
    }
  }
}

}  // namespace

bool is_fastest() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && !__builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

void pack(const Floats& matrix, const Panels& panels) {
  const int64_t count = panel_count(panels);
#pragma omp parallel for collapse(2)
  for (int64_t run = 0; run < panels.runs; ++run) {
    for (int64_t index = 0; index < count; ++index) {
      const Panels panel = panel_at(panels, index);
      const int64_t start = 2 * run * panels.pairs;
      const Run piece{
          .values = matrix.values + (index * kPanelRows * matrix.row_stride) + (start * matrix.depth_stride),
          .rows = panel.rows,
          .depth = std::clamp<int64_t>(matrix.depth - start, 0, 2 * panels.pairs),
          .codes = panel.codes + (run * panels.pairs * kPairCodes),
          .scales = panel.scales + (run * kPanelRows),
          .pairs = panels.pairs};
      if (matrix.depth_stride == 1) {
        pack_rows(piece, matrix.row_stride);
      } else {
        pack_columns(piece, matrix.depth_stride);
      }
    }
  }
}

void multiply(const Panels& left, const Panels& right, const Result& result) {
  constexpr int64_t kCacheBytes = 192 << 10;  // of left panels, which stay in the second-level cache
  const int64_t band =
      std::max<int64_t>(2, kCacheBytes / std::max<int64_t>(1, 2 * left.runs * left.pairs * kPairCodes));
  const int64_t bands = (panel_count(left) + band - 1) / band;
  const int64_t columns = panel_count(right);
#pragma omp parallel for collapse(2) schedule(dynamic, 4)
  for (int64_t index = 0; index < bands; ++index) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t last =
          std::min({(index + 1) * band, panel_count(left), result.upper ? column + 1 : panel_count(left)});
      for (int64_t row = index * band; row < last; ++row) {
        multiply_tile(panel_at(left, row), panel_at(right, column),
                      result.values + (kPanelRows * ((row * right.rows) + column)), right.rows, result.add);
      }
    }
  }
}

}  // namespace chmc::fixed_point
