#include "grid/group_rounding.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <array>

namespace chmc {
namespace {

constexpr int kBandRows = 16;    // one thread's share of a tile at a time
constexpr int kTrialLanes = 64;  // eight AVX2 registers, which hides the latency of the feedback sums
constexpr int kRun = 8;          // a row's candidates come in multiples of this

/// Rows [first, first + count) of a tile.
struct Band {
  int64_t first;
  int count;
};

/// Candidate c of the band's row r is at r * candidates + c.
struct Trials {
  std::array<float, size_t{kBandRows} * kMostCandidates> scales, offsets, losses;
};

CHMC_INLINE void list_candidates(const GroupRule& shared_rule, const GroupTile& tile, Band band, Trials& trials) {
  const GroupRule rule = shared_rule;
  for (int row = 0; row < band.count; ++row) {
    const GroupRange range = group_range(tile, band.first + row);
    for (int index = 0; index < rule.candidates; ++index) {
      const Scaling scaling = candidate_scaling(rule, range, index);
      trials.scales[(row * rule.candidates) + index] = scaling.scale;
      trials.offsets[(row * rule.candidates) + index] = scaling.offset;
    }
  }
}

template <bool kTable>
CHMC_INLINE void try_candidates(const GroupRule& rule, const GroupTile& tile, Band band, Trials& trials) {
  const int total = band.count * rule.candidates;
  Lanes<kTrialLanes> lanes;
  for (int first = 0; first < total; first += kTrialLanes) {
    std::array<const float*, kTrialLanes / kRun> targets{};
    for (int run = 0; run < kTrialLanes / kRun; ++run) {
      const int trial = std::min(first + (run * kRun), total - kRun);  // Spare lanes repeat the last run.
      targets[run] = tile.target + band.first + (trial / rule.candidates);
      std::copy_n(&trials.scales[trial], kRun, &lanes.scale[int64_t{run} * kRun]);
      std::copy_n(&trials.offsets[trial], kRun, &lanes.offset[int64_t{run} * kRun]);
    }
    std::ranges::fill(lanes.loss, 0.0F);
    for (int64_t start = 0; start < tile.width; start += kWidestPanel) {
      const int width = static_cast<int>(std::min<int64_t>(kWidestPanel, tile.width - start));
      for (int j = 0; j < width; ++j) {
        for (int run = 0; run < kTrialLanes / kRun; ++run) {
          const float weight = targets[run][(start + j) * tile.height];
#pragma omp simd simdlen(8)
          for (int lane = 0; lane < kRun; ++lane) lanes.weights[j][(run * kRun) + lane] = weight;
        }
      }
      round_lanes<kTable>(rule, tile.feedback, tile.pivots + start, width, lanes, KeepNothing{});
    }
    std::ranges::copy(lanes.loss, &trials.losses[first]);
  }
}

template <bool kTable>
CHMC_INLINE void choose_scales(const GroupRule& rule, const GroupTile& tile, Band band) {
  Trials trials;
  list_candidates(rule, tile, band, trials);
  if (rule.candidates > 1) try_candidates<kTable>(rule, tile, band, trials);
  for (int row = 0; row < band.count; ++row) {
    const float* losses = &trials.losses[int64_t{row} * rule.candidates];
    const int64_t best = std::min_element(losses, losses + rule.candidates) - trials.losses.data();
    tile.scales[tile.group_index(band.first + row)] = trials.scales[best];
    tile.offsets[tile.group_index(band.first + row)] = trials.offsets[best];
  }
}

template <bool kTable>
CHMC_INLINE void round_with_scales(const GroupRule& rule, const GroupTile& tile, Band band) {
  const int width = static_cast<int>(tile.width);
  Lanes<kBandRows> lanes;
  for (int lane = 0; lane < kBandRows; ++lane) {
    const int64_t row = band.first + std::min(lane, band.count - 1);
    lanes.scale[lane] = tile.scales[tile.group_index(row)];
    lanes.offset[lane] = tile.offsets[tile.group_index(row)];
    lanes.loss[lane] = 0;
    for (int j = 0; j < width; ++j) lanes.weights[j][lane] = tile.target[(j * tile.height) + row];
  }
  std::array<std::array<float, kBandRows>, kWidestPanel> codes;
  std::array<std::array<float, kBandRows>, kWidestPanel> values;
  round_lanes<kTable>(rule, tile.feedback, tile.pivots, width, lanes, [&](int j, int lane, float code, float value) {
    codes[j][lane] = code;
    values[j][lane] = value;
  });
  for (int j = 0; j < width; ++j)
    std::copy_n(values[j].begin(), band.count, tile.values + (j * tile.height) + band.first);
  for (int lane = 0; lane < band.count; ++lane) {
    uint8_t* row_codes = tile.codes + (tile.rows[band.first + lane] * tile.matrix_columns);
    const int64_t* columns = tile.columns;
    for (int j = 0; j < width; ++j) row_codes[columns[j]] = static_cast<uint8_t>(codes[j][lane]);
  }
}

template <bool kTable>
CHMC_INLINE void round_band_as(const GroupRule& rule, const GroupTile& tile, Band band) {
  if (tile.search) choose_scales<kTable>(rule, tile, band);
  if (tile.values != nullptr) round_with_scales<kTable>(rule, tile, band);
}

CHMC_VECTORISED void round_band(const GroupRule& rule, const GroupTile& tile, Band band) {
  if (rule.has_table) {
    round_band_as<true>(rule, tile, band);
  } else {
    round_band_as<false>(rule, tile, band);
  }
}

}  // namespace

void round_tile_on_cpu(const GroupRule& rule, const GroupTile& tile) {
  at::parallel_for(0, (tile.height + kBandRows - 1) / kBandRows, 1, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kBandRows; first < end * kBandRows; first += kBandRows) {
      round_band(rule, tile,
                 {.first = first, .count = static_cast<int>(std::min<int64_t>(kBandRows, tile.height - first))});
    }
  });
}

}  // namespace chmc
