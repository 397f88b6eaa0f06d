#include "grid/int_grid.h"

#include <fmt/format.h>

#include "grid/bit_packing.h"
#include "grid/group_layout.h"

namespace chmc {
namespace {

enum class IntKind : uint8_t { kSymmetric, kRagged, kZeroPoints };

class IntGrid : public GroupGrid {
 public:
  IntGrid(int bits, int64_t group, IntKind kind, at::ScalarType scale_type, const ScaleSearch& search)
      : GroupGrid({.group = group,
                   .levels = 1 << bits,
                   .lowest = kind == IntKind::kZeroPoints ? 0 : -(1 << (bits - 1)),
                   .offsets = kind == IntKind::kZeroPoints,
                   .whole_offsets = kind == IntKind::kZeroPoints,
                   .short_last_group = kind == IntKind::kRagged,
                   .scale_type = scale_type},
                  search),
        bits_(bits) {}

  std::string name() const override {
    return fmt::format("{}{}-{}{}", layout().short_last_group ? "ragged" : "int", bits_,
                       layout().group > 0 ? fmt::format("g{}", layout().group) : "row",
                       layout().offsets ? kZeroPointSuffix : "");
  }

  std::optional<int64_t> bytes(int64_t rows, int64_t columns) const override {
    const auto scale_bytes = static_cast<int64_t>(c10::elementSize(layout().scale_type));
    return (rows * (packed_bytes(columns) + (scale_bytes * groups(columns)))) +
           (layout().offsets ? packed_bytes(rows) * groups(columns) : 0);
  }

  Encoded pack(const GroupCodes& rounded) const override {
    // A group without a scale has only the code for zero, so any scale serves. Runtimes may divide by it.
    constexpr double kLeastHalf = 0x1p-24;
    const Tensor scales =
        search().signed_scales ? rounded.scales : at::where(rounded.scales > 0, rounded.scales, kLeastHalf);
    Encoded encoded{.codec = name(),
                    .shape = rounded.codes.sizes().vec(),
                    .parts = {{"packed", pack_bits(rounded.codes, bits_)}, {"scale", scales.to(layout().scale_type)}}};
    if (layout().offsets) {
      const Tensor codes = at::where(rounded.scales > 0, rounded.offsets / rounded.scales, 0).round().to(at::kByte);
      encoded.parts["zero_point"] = pack_bits(codes.t().contiguous(), bits_).t().contiguous();
    }
    return encoded;
  }

  Tensor decode(const Encoded& encoded) const override {
    const int64_t rows = encoded.shape[0];
    const int64_t columns = encoded.shape[1];
    GroupCodes rounded{.codes = unpack_bits(part_of(encoded, "packed", {rows, -1}), bits_, columns),
                       .scales = part_of(encoded, "scale", {rows, groups(columns)}).to(at::kFloat)};
    if (layout().offsets) {
      const Tensor words = part_of(encoded, "zero_point", {-1, groups(columns)}).t().contiguous();
      rounded.offsets = rounded.scales * unpack_bits(words, bits_, rows).t();
    }
    return group_values(layout(), rounded);
  }

 private:
  int64_t packed_bytes(int64_t codes) const { return 4 * ceil_divide(codes * bits_, 32); }
  int64_t groups(int64_t columns) const { return layout().group > 0 ? ceil_divide(columns, layout().group) : 1; }

  int bits_;
};

}  // namespace

GridPtr int_grid(int bits, int64_t group, at::ScalarType scale_type, const ScaleSearch& search) {
  return std::make_shared<IntGrid>(bits, group, IntKind::kSymmetric, scale_type, search);
}

GridPtr zero_point_grid(int bits, int64_t group, at::ScalarType scale_type, const ScaleSearch& search) {
  return std::make_shared<IntGrid>(bits, group, IntKind::kZeroPoints, scale_type, search);
}

GridPtr ragged_grid(int bits, int64_t group, const ScaleSearch& search) {
  return std::make_shared<IntGrid>(bits, group, IntKind::kRagged, at::kHalf, search);
}

}  // namespace chmc
