#include "grid/group_layout.h"

#include <c10/core/DeviceGuard.h>

#include <algorithm>

#include "grid/group_rounding.h"

namespace chmc {
namespace {

int64_t group_width(const GroupLayout& layout, int64_t columns) { return layout.group > 0 ? layout.group : columns; }

/// Wider groups span several panels, so their scales are fixed before the sweep.
bool searches_in_sweep(const GroupLayout& layout) { return layout.group > 0 && layout.group <= kWidestPanel; }

ScaleType scale_type_of(at::ScalarType type) {
  if (type == at::kHalf) return ScaleType::kHalf;
  return type == at::kBFloat16 ? ScaleType::kBFloat16 : ScaleType::kFloat;
}

GroupRule rule_of(const GroupLayout& layout, const ScaleSearch& search) {
  const bool has_table = !layout.table.empty();
  const auto levels = static_cast<float>(layout.levels);
  GroupRule rule{
      .lowest = has_table ? layout.table.front() : static_cast<float>(layout.lowest),
      .highest = has_table ? layout.table.back() : static_cast<float>(layout.lowest + layout.levels - 1),
      .has_table = has_table,
      .offsets = layout.offsets,
      .whole_offsets = layout.whole_offsets,
      .scale_type = scale_type_of(layout.scale_type),
      .least_multiple = static_cast<float>(layout.least_multiple),
      .most_multiple = static_cast<float>(layout.most_multiple),
      .signed_scales = search.signed_scales,
      .candidates = search.candidates,
      // Clipping pays with few levels, and in long groups, whose peak lies far out.
      .narrowest = 1 - (searches_in_sweep(layout) ? std::min(0.42F, 3.6F / levels) : std::min(0.65F, 10 / levels)),
      .widest = 1 + std::clamp(2 / levels, 0.06F, 0.15F),
  };
  std::ranges::copy(layout.table, std::begin(rule.table));
  return rule;
}

/// The least fp16 unit for each superblock that lets the multiples reach `needed` [rows, groups].
Tensor units_for(const Tensor& needed, const GroupLayout& layout) {
  const Tensor most = needed.view({needed.size(0), -1, layout.superblock / layout.group}).amax(2);
  const Tensor subnormal_steps = (most * (0x1p24 / layout.most_multiple)).ceil().clamp(1, kLargestHalf * 0x1p24);
  return (subnormal_steps * 0x1p-24).to(at::kHalf).to(at::kFloat);
}

class GroupRounder : public Rounder {
 public:
  GroupRounder(const GroupGrid& grid, const ScaleSearch& search, const RoundingTask& task)
      : grid_(grid), rule_(rule_of(grid.layout(), search)), group_(group_width(grid.layout(), task.weights.size(1))) {
    const Tensor& weights = task.weights;
    rounded_.codes = at::empty(weights.sizes(), weights.options().dtype(at::kByte));
    rounded_.scales = at::empty({weights.size(0), ceil_divide(weights.size(1), group_)}, weights.options());
    rounded_.offsets = at::empty_like(rounded_.scales);
    if (grid.layout().superblock > 0) fit_units(weights);
    if (!searches_in_sweep(grid.layout())) fit_scales(task);
  }

  Tensor round(const Tile& tile) override {
    Tensor values = at::empty_like(tile.target);
    run(tile, searches_in_sweep(grid_.layout()), values.data_ptr<float>());
    return values;
  }

  Encoded finish() override {
    const GroupLayout& layout = grid_.layout();
    GroupCodes stored{.codes = rounded_.codes.cpu()};
    const auto store = [&](const Tensor& values, const Tensor& units, Tensor& multiples, Tensor& stored_units) {
      multiples = values.cpu();
      if (layout.superblock == 0) return;
      stored_units = units.cpu();
      multiples = (multiples / stored_units.repeat_interleave(layout.superblock / layout.group, 1)).round();
    };
    store(rounded_.scales, rounded_.scale_units, stored.scales, stored.scale_units);
    if (layout.offsets) store(rounded_.offsets, rounded_.offset_units, stored.offsets, stored.offset_units);
    return grid_.pack(stored);
  }

 private:
  void fit_units(const Tensor& weights) {
    const GroupLayout& layout = grid_.layout();
    const Tensor groups = weights.reshape({weights.size(0), -1, group_});
    const Tensor below = (-groups.amin(2)).clamp_min(0);
    const Tensor above = groups.amax(2);
    const Tensor scales =
        layout.offsets ? (above + below) / (rule_.highest - rule_.lowest) : above.maximum(below) / -rule_.lowest;
    // The widest group of a superblock is clipped on a coarse grid, and on a fine one needs room for fed errors.
    const double reach = layout.levels >= 16 ? 1.04 : 0.96;
    rounded_.scale_units = units_for(scales * reach, layout);
    rounded_.offset_units = units_for(below * reach, layout);
  }

  void fit_scales(const RoundingTask& task) {
    const auto indices = task.weights.options().dtype(at::kLong);
    const Tensor rows = at::arange(task.weights.size(0), indices);
    const Tensor columns = at::arange(task.weights.size(1), indices);
    for (int64_t first = 0; first < columns.size(0); first += group_) {
      run({.target = task.weights.slice(1, first, first + group_).t().contiguous(),
           .pivots = task.column_weights.slice(0, first, first + group_).contiguous(),
           .columns = columns.slice(0, first, first + group_),
           .rows = rows},
          /*search=*/true, /*values=*/nullptr);
    }
  }

  void run(const Tile& tile, bool search, float* values) {
    const auto floats = [](const Tensor& tensor) { return tensor.defined() ? tensor.data_ptr<float>() : nullptr; };
    const GroupTile pointers{.target = floats(tile.target),
                             .width = tile.target.size(0),
                             .height = tile.target.size(1),
                             .feedback = floats(tile.feedback),
                             .pivots = floats(tile.pivots),
                             .columns = tile.columns.data_ptr<int64_t>(),
                             .rows = tile.rows.data_ptr<int64_t>(),
                             .search = search,
                             .values = values,
                             .matrix_columns = rounded_.codes.size(1),
                             .group = group_,
                             .groups = rounded_.scales.size(1),
                             .superblock = grid_.layout().superblock,
                             .scale_units = floats(rounded_.scale_units),
                             .offset_units = floats(rounded_.offset_units),
                             .scales = floats(rounded_.scales),
                             .offsets = floats(rounded_.offsets),
                             .codes = rounded_.codes.data_ptr<uint8_t>()};
#ifdef CHMC_CUDA
    if (tile.target.is_cuda()) {
      const c10::DeviceGuard guard(tile.target.device());
      round_tile_on_cuda(rule_, pointers);
      return;
    }
#endif
    TORCH_INTERNAL_ASSERT(tile.target.is_cpu());
    round_tile_on_cpu(rule_, pointers);
  }

  const GroupGrid& grid_;
  GroupRule rule_;
  int64_t group_;
  GroupCodes rounded_;  // on the sweep's device, with the units multiplied in
};

}  // namespace

bool GroupGrid::fits(int64_t /*rows*/, int64_t columns) const {
  return layout_.short_last_group || columns % std::max(group_width(layout_, columns), layout_.superblock) == 0;
}

double GroupGrid::largest_weight() const {
  if (layout_.scale_type != at::kHalf) return Grid::largest_weight();
  return layout_.offsets ? kLargestHalf : kLargestHalf * rule_of(layout_, search_).highest;
}

Tiling GroupGrid::tiling() const {
  return {.width = searches_in_sweep(layout_) ? layout_.group : 64, .group = layout_.group};
}

std::unique_ptr<Rounder> GroupGrid::start(const RoundingTask& task) const {
  return std::make_unique<GroupRounder>(*this, search_, task);
}

Tensor group_values(const GroupLayout& layout, const GroupCodes& rounded) {
  const int64_t rows = rounded.codes.size(0);
  const int64_t columns = rounded.codes.size(1);
  const int64_t group = group_width(layout, columns);
  Tensor values =
      layout.table.empty()
          ? rounded.codes.to(at::kFloat).add_(layout.lowest)
          : at::tensor(at::ArrayRef(layout.table.data(), layout.table.size())).take(rounded.codes.to(at::kLong));
  const auto with_units = [&](const Tensor& multiples, const Tensor& units) {
    return layout.superblock > 0 ? multiples * units.repeat_interleave(layout.superblock / group, 1) : multiples;
  };
  const Tensor scales = with_units(rounded.scales, rounded.scale_units).unsqueeze(2);
  const Tensor offsets = layout.offsets ? with_units(rounded.offsets, rounded.offset_units).unsqueeze(2) : Tensor();
  const auto apply = [&](int64_t first, int64_t count, int64_t width) {
    const Tensor groups = values.narrow(1, first * group, count * width).view({rows, count, width});
    groups.mul_(scales.narrow(1, first, count));
    if (layout.offsets) groups.sub_(offsets.narrow(1, first, count));
  };
  apply(0, columns / group, group);
  if (columns % group != 0) apply(columns / group, 1, columns % group);
  return values;
}

}  // namespace chmc
