#include "grid/int_grid.h"

#include <fmt/format.h>

#include "grid/bit_packing.h"
#include "grid/group_layout.h"

namespace chmc {
namespace {

class IntGrid : public GroupGrid {
 public:
  IntGrid(int bits, int64_t group, bool ragged, at::ScalarType scale_type, const ScaleSearch& search)
      : GroupGrid({.group = group,
                   .levels = 1 << bits,
                   .lowest = -(1 << (bits - 1)),
                   .short_last_group = ragged,
                   .scale_type = scale_type},
                  search),
        bits_(bits) {}

  std::string name() const override {
    return fmt::format("{}{}-{}", layout().short_last_group ? "ragged" : "int", bits_,
                       layout().group > 0 ? fmt::format("g{}", layout().group) : "row");
  }

  std::optional<int64_t> bytes(int64_t rows, int64_t columns) const override {
    const auto scale_bytes = static_cast<int64_t>(c10::elementSize(layout().scale_type));
    return rows * ((4 * ceil_divide(columns * bits_, 32)) + (scale_bytes * groups(columns)));
  }

  Encoded pack(const GroupCodes& rounded) const override {
    return {.codec = name(),
            .shape = rounded.codes.sizes().vec(),
            .parts = {{"packed", pack_bits(rounded.codes, bits_)}, {"scale", rounded.scales.to(layout().scale_type)}}};
  }

  Tensor decode(const Encoded& encoded) const override {
    const int64_t rows = encoded.shape[0];
    const int64_t columns = encoded.shape[1];
    return group_values(layout(), {.codes = unpack_bits(part_of(encoded, "packed", {rows, -1}), bits_, columns),
                                   .scales = part_of(encoded, "scale", {rows, groups(columns)}).to(at::kFloat)});
  }

 private:
  int64_t groups(int64_t columns) const { return layout().group > 0 ? ceil_divide(columns, layout().group) : 1; }

  int bits_;
};

}  // namespace

GridPtr int_grid(int bits, int64_t group, at::ScalarType scale_type, const ScaleSearch& search) {
  return std::make_shared<IntGrid>(bits, group, /*ragged=*/false, scale_type, search);
}

GridPtr ragged_grid(int bits, int64_t group, const ScaleSearch& search) {
  return std::make_shared<IntGrid>(bits, group, /*ragged=*/true, at::kHalf, search);
}

}  // namespace chmc
