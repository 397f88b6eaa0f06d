#pragma once

#include <string_view>

#include "grid/grid.h"

namespace chmc {

/// "int<bits>-g<group>", or "int<bits>-row" for group 0: symmetric integers with one scale of `scale_type` for each
/// group of inputs. It encodes to "packed" (bit_packing.h) and "scale" [rows, groups].
GridPtr int_grid(int bits, int64_t group, at::ScalarType scale_type, const ScaleSearch& search);

/// The same name with this suffix: each group also has the code that stands for zero, packed down the rows in
/// "zero_point" [ceil(rows * bits / 32), groups].
constexpr std::string_view kZeroPointSuffix = "-zp";
GridPtr zero_point_grid(int bits, int64_t group, at::ScalarType scale_type, const ScaleSearch& search);

/// "ragged<bits>-g<group>": the same with fp16 scales, and a row's last group may be short, as in GPTQ checkpoints.
GridPtr ragged_grid(int bits, int64_t group, const ScaleSearch& search);

}  // namespace chmc
