#include "grid/entropy_rounder.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/simd.h"

namespace chmc::entropy {
namespace {

/// Part of a column: what each entry's code is multiplied by, and how it is rounded.
struct Run {
  size_t size = 0;
  float column_step = 0;
  const float* row_steps = nullptr;
  std::array<int32_t, kBlockSide> levels;
  std::array<float, kBlockSide> gains;
  std::array<float, kBlockSide> aims;  // the targets, as codes
};

/// Under a Gaussian prior, the least error plus bits lies at the code nearest to a target that is drawn toward zero
/// by one over its variance. The pull stops growing in the tails, which are heavier than a Gaussian's.
CHMC_VECTORISED void find_aims(const Layout& layout, const std::array<float, kLevels>& variances,
                               const int32_t* row_levels, int32_t column_level, const float* targets, Run& run) {
  constexpr float kTailSteps = 1.5F;  // per unit of the noise-relative width: about three widths
  const int32_t first_trellis_level = layout.first_trellis_level;
#pragma omp simd
  for (size_t row = 0; row < run.size; ++row) {
    const int32_t level = level_of(row_levels[row], column_level);
    const float gain = static_cast<float>(layout.gains[level]) / kGainUnit;
    float aim = targets[row] / run.row_steps[row] / (run.column_step * gain);
    aim = aim < trellis::kMaxTarget ? aim : trellis::kMaxTarget;
    aim = aim > -trellis::kMaxTarget ? aim : -trellis::kMaxTarget;
    const float variance = variances[level];
    const float tail = kTailSteps * std::sqrt(variance) / gain;
    const float pull = std::min(std::max(aim, -tail), tail) / variance;
    run.levels[row] = level;
    run.gains[row] = gain;
    run.aims[row] = level >= first_trellis_level ? aim - pull : aim;
  }
}

/// An entry that the trellis passes by. A nonzero code is dear there, so zero takes all that is below a whole step.
int32_t sparse_code(float aim) { return std::abs(aim) < 2 ? 0 : 2 * static_cast<int32_t>(std::lround(aim / 2)); }

trellis::Path find_codes(Run& run, int32_t first_trellis_level, trellis::Path path, int32_t* codes) {
  std::array<uint16_t, kBlockSide> rows;
  std::array<int32_t, kBlockSide> found;
  size_t count = 0;
  for (size_t row = 0; row < run.size; ++row) {
    if (run.levels[row] < first_trellis_level) {
      codes[row] = sparse_code(run.aims[row]);
    } else {
      rows[count] = static_cast<uint16_t>(row);
      run.aims[count++] = run.aims[row];
    }
  }
  path = trellis::search(std::span(run.aims).first(count), path, found);
  for (size_t index = 0; index < count; ++index) codes[rows[index]] = found[index];
  return path;
}

CHMC_VECTORISED void find_values(const Run& run, const int32_t* codes, float* values) {
#pragma omp simd
  for (size_t row = 0; row < run.size; ++row) {
    values[row] = static_cast<float>(codes[row]) * run.gains[row] * run.column_step * run.row_steps[row];
  }
}

CHMC_VECTORISED void add_error(std::span<float> targets, float factor, const float* wanted, const float* values) {
#pragma omp simd
  for (size_t row = 0; row < targets.size(); ++row) targets[row] += factor * (wanted[row] - values[row]);
}

}  // namespace

PlaneRounder::PlaneRounder(Scales scales, const Tensor& matrix)
    : plane_{.layout = std::move(scales.layout), .codes = at::zeros({matrix.size(1), matrix.size(0)}, at::kInt)},
      variances_(scales.variances),
      paths_(ceil_divide(matrix.size(0), kBlockSide) * matrix.size(1)) {
  make_room(plane_.layout, matrix);
  row_levels_ = plane_.layout.rows.levels();
  column_levels_ = plane_.layout.columns.levels();
  row_steps_ = plane_.layout.rows.step_sizes();
  column_steps_ = plane_.layout.columns.step_sizes();
}

void PlaneRounder::round_run(int64_t column, int64_t top, std::span<const float> targets, std::span<float> values) {
  Run run;
  run.size = targets.size();
  run.column_step = column_steps_[column];
  run.row_steps = &row_steps_[top];
  int32_t* codes = &elements<int32_t>(plane_.codes)[(column * plane_.layout.rows.size()) + top];
  trellis::Path& path = paths_[((top / kBlockSide) * plane_.layout.columns.size()) + column];
  find_aims(plane_.layout, variances_, &row_levels_[top], column_levels_[column], targets.data(), run);
  path = find_codes(run, plane_.layout.first_trellis_level, path, codes);
  find_values(run, codes, values.data());
}

void PlaneRounder::round_rows(const Tile& tile, int64_t first, int64_t last, const Tensor& values) {
  const int64_t width = tile.target.size(0);
  const int64_t height = tile.target.size(1);
  const float* wanted = &elements<float>(tile.target)[first];
  float* rounded = &elements<float>(values)[first];
  const std::span<const float> feedback = elements<float>(tile.feedback);
  std::vector<float> targets(last - first);
  for (int64_t column = 0; column < width; ++column) {
    std::copy_n(wanted + (column * height), targets.size(), targets.begin());
    for (int64_t earlier = 0; earlier < column; ++earlier) {
      const float factor = feedback[(earlier * width) + column];
      if (factor != 0) add_error(targets, factor, wanted + (earlier * height), rounded + (earlier * height));
    }
    round_run(elements<int64_t>(tile.columns)[column], elements<int64_t>(tile.rows)[first], targets,
              {rounded + (column * height), targets.size()});
  }
}

Tensor PlaneRounder::round(const Tile& tile) {
  const int64_t top = elements<int64_t>(tile.rows).front();
  const int64_t bottom = top + tile.target.size(1);
  Tensor values = at::empty_like(tile.target);
  at::parallel_for(top / kBlockSide, ceil_divide(bottom, kBlockSide), 1, [&](int64_t first, int64_t last) {
    for (int64_t block = first; block < last; ++block) {
      round_rows(tile, std::max(block * kBlockSide, top) - top, std::min((block + 1) * kBlockSide, bottom) - top,
                 values);
    }
  });
  return values;
}

}  // namespace chmc::entropy
