#pragma once

#include <span>

#include "base/tensor.h"
#include "grid/grid.h"

namespace chmc {

/// A grid on which a weight is scale * level(code) - offset, with a scale and an offset for each group of inputs.
struct GroupLayout {
  int64_t group = 32;            // columns that share a scale; 0 for the whole row
  int levels = 16;               // codes are 0 ... levels - 1
  int lowest = -8;               // level(code) = lowest + code
  std::span<const float> table;  // if not empty, level(code) = table[code]: 16 rising values
  bool offsets = false;
  bool whole_offsets = false;             // each offset is its scale times a code: a zero point
  bool short_last_group = false;          // rows need not be whole groups
  at::ScalarType scale_type = at::kHalf;  // of scales and offsets, or with superblocks of their units

  /// With superblocks, the scales of this many columns are one unit times an integer in [least_multiple,
  /// most_multiple], and their offsets another unit times an integer in [0, most_multiple].
  int64_t superblock = 0;
  int least_multiple = 0;
  int most_multiple = 0;
};

/// A matrix rounded on a GroupLayout. All contiguous and on the CPU; the floats are fp32, and exact in the type
/// that stores them. Tensors that the layout has no use for are undefined.
struct GroupCodes {
  Tensor codes;         // [rows, columns] uint8
  Tensor scales;        // [rows, groups]; with superblocks, the integer multiples
  Tensor offsets;       // likewise
  Tensor scale_units;   // [rows, superblocks]
  Tensor offset_units;  // likewise
};

/// Rounds on a GroupLayout. A subclass adds the name and the packing.
class GroupGrid : public Grid {
 public:
  GroupGrid(const GroupLayout& layout, const ScaleSearch& search) : layout_(layout), search_(search) {}

  bool fits(int64_t rows, int64_t columns) const override;
  double largest_weight() const override;
  bool shares_steps_along_rows() const override { return true; }
  Tiling tiling() const override;
  std::unique_ptr<Rounder> start(const RoundingTask& task) const override;

  const GroupLayout& layout() const { return layout_; }
  const ScaleSearch& search() const { return search_; }
  virtual Encoded pack(const GroupCodes& rounded) const = 0;

 private:
  GroupLayout layout_;
  ScaleSearch search_;
};

/// [rows, columns] fp32: the weights that the codes stand for.
Tensor group_values(const GroupLayout& layout, const GroupCodes& rounded);

}  // namespace chmc
