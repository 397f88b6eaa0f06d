#include "grid/column_grid.h"

#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "grid/bit_packing.h"
#include "grid/group_layout.h"
#include "grid/group_rounding.h"
#include "grid/lloyd_max.h"

namespace chmc {
namespace {

constexpr int64_t kPanelWidth = 32;

struct ColumnRule {
  int bits;
  int64_t group;
  std::vector<float> table;  // empty for integers

  float largest_integer() const { return static_cast<float>((1 << (bits - 1)) - 1); }
};

/// Rounds one group in place, and returns its scale.
CHMC_INLINE float round_group(const ColumnRule& rule, float* __restrict values, uint8_t* __restrict codes,
                              int64_t count) {
  float peak = 0;
  float energy = 0;
#pragma omp simd reduction(max : peak) reduction(+ : energy)
  for (int64_t i = 0; i < count; ++i) {
    peak = std::max(peak, std::abs(values[i]));
    energy += values[i] * values[i];
  }
  const float largest = rule.largest_integer();
  const float spread = rule.table.empty() ? peak / largest : std::sqrt(energy / static_cast<float>(count));
  const float scale = representable(spread, ScaleType::kHalf);
  const float inverse = reciprocal(scale);
  if (rule.table.empty()) {
    for (int64_t i = 0; i < count; ++i) {
      const float level = rintf(clamped(values[i] * inverse, -largest, largest));
      codes[i] = static_cast<uint8_t>(static_cast<int>(level + largest + 1));
      values[i] = level * scale;
    }
    return scale;
  }
  for (int64_t i = 0; i < count; ++i) {
    int code = 0;
    for (size_t k = 1; k < rule.table.size(); ++k) {
      code += 2 * values[i] * inverse > rule.table[k - 1] + rule.table[k] ? 1 : 0;
    }
    codes[i] = static_cast<uint8_t>(code);
    values[i] = rule.table[code] * scale;
  }
  return scale;
}

/// A tile on the CPU, and the matrix's outputs.
struct ColumnTile {
  at::TensorAccessor<float, 2> target, feedback, values, scales;
  at::TensorAccessor<uint8_t, 2> codes;
  std::span<const int64_t> columns;
  int64_t first_row;
};

/// Sweeps the rows of one group, which begin at `start` within the tile, through all of its columns.
CHMC_VECTORISED void sweep_group(const ColumnRule& rule, ColumnTile tile, int64_t start) {
  const int64_t count = std::min(rule.group, tile.target.size(1) - start);
  const int64_t row = tile.first_row + start;
  std::vector<float> errors(tile.columns.size() * count);
  for (int64_t j = 0; j < std::ssize(tile.columns); ++j) {
    const float* target = &tile.target[j][start];
    float* __restrict values = &tile.values[j][start];
    std::copy_n(target, count, values);
    for (int64_t k = 0; k < j; ++k) {
      const float share = tile.feedback[k][j];
      for (int64_t i = 0; i < count; ++i) values[i] += share * errors[(k * count) + i];
    }
    tile.scales[tile.columns[j]][row / rule.group] =
        round_group(rule, values, &tile.codes[tile.columns[j]][row], count);
    for (int64_t i = 0; i < count; ++i) errors[(j * count) + i] = target[i] - values[i];
  }
}

class ColumnRounder : public Rounder {
 public:
  ColumnRounder(std::string codec, ColumnRule rule, int64_t rows, int64_t columns)
      : codec_(std::move(codec)),
        rule_(std::move(rule)),
        codes_(at::empty({columns, rows}, at::kByte)),
        scales_(at::empty({columns, ceil_divide(rows, rule_.group)})) {}

  Tensor round(const Tile& tile) override {
    const Tensor target = tile.target.cpu();
    const Tensor feedback = tile.feedback.cpu();
    const Tensor columns = tile.columns.cpu();
    const Tensor values = at::empty_like(target);
    const ColumnTile view{.target = target.accessor<float, 2>(),
                          .feedback = feedback.accessor<float, 2>(),
                          .values = values.accessor<float, 2>(),
                          .scales = scales_.accessor<float, 2>(),
                          .codes = codes_.accessor<uint8_t, 2>(),
                          .columns = elements<int64_t>(columns),
                          .first_row = tile.rows[0].item<int64_t>()};
    at::parallel_for(0, ceil_divide(target.size(1), rule_.group), 1, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) sweep_group(rule_, view, group * rule_.group);
    });
    return values.to(tile.target.device());
  }

  Encoded finish() override {
    return {.codec = codec_,
            .shape = {codes_.size(1), codes_.size(0)},
            .parts = {{"packed", pack_bits(codes_, rule_.bits)}, {"scale", scales_.to(at::kHalf)}}};
  }

 private:
  std::string codec_;
  ColumnRule rule_;
  Tensor codes_;   // [columns, rows]
  Tensor scales_;  // [columns, groups]
};

class ColumnGrid : public Grid {
 public:
  explicit ColumnGrid(ColumnRule rule) : rule_(std::move(rule)) {}

  std::string name() const override {
    return fmt::format("{}{}-g{}", rule_.table.empty() ? "column" : "lloyd", rule_.bits, rule_.group);
  }

  double largest_weight() const override { return kLargestHalf; }

  std::optional<int64_t> bytes(int64_t rows, int64_t columns) const override {
    return columns * ((4 * ceil_divide(rows * rule_.bits, 32)) + (2 * ceil_divide(rows, rule_.group)));
  }

  Tiling tiling() const override { return {.width = kPanelWidth, .row_multiple = rule_.group, .rows_in_order = true}; }

  std::unique_ptr<Rounder> start(const RoundingTask& task) const override {
    return std::make_unique<ColumnRounder>(name(), rule_, task.weights.size(0), task.weights.size(1));
  }

  Tensor decode(const Encoded& encoded) const override {
    const int64_t rows = encoded.shape[0];
    const int64_t columns = encoded.shape[1];
    const GroupLayout transposed{.group = rule_.group, .lowest = -(1 << (rule_.bits - 1)), .table = rule_.table};
    const GroupCodes rounded{
        .codes = unpack_bits(part_of(encoded, "packed", {columns, -1}), rule_.bits, rows),
        .scales = part_of(encoded, "scale", {columns, ceil_divide(rows, rule_.group)}).to(at::kFloat)};
    return group_values(transposed, rounded).t().contiguous();
  }

 private:
  ColumnRule rule_;
};

}  // namespace

GridPtr column_grid(int bits, int64_t group) {
  return std::make_shared<ColumnGrid>(ColumnRule{.bits = bits, .group = group});
}

GridPtr lloyd_grid(int bits, int64_t group) {
  return std::make_shared<ColumnGrid>(ColumnRule{.bits = bits, .group = group, .table = lloyd_max_levels(bits)});
}

}  // namespace chmc
