#pragma once

#include <ggml.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "base/tensor.h"
#include "grid/group_layout.h"

namespace chmc {

/// One block's share of a GroupCodes. Pointers that the layout has no use for are null.
struct GgmlBlock {
  const uint8_t* codes = nullptr;
  const float* scales = nullptr;
  const float* offsets = nullptr;
  const float* scale_unit = nullptr;
  const float* offset_unit = nullptr;
};

/// A block type of ggml that we round to.
struct GgmlBlockType {
  std::string_view name;
  ggml_type id;
  GroupLayout layout;
  /// Fills the bytes of one block.
  void (*pack)(const GgmlBlock& block, uint8_t* bytes);
};

/// Smallest first; of two that are equal in size and block length, the more faithful comes first.
std::span<const GgmlBlockType> ggml_block_types();

/// The type of that name, in any case. Refuses an unknown one with the nearest match.
const GgmlBlockType& ggml_block_type(std::string_view name);

/// [rows, bytes of a row] uint8 to [rows, columns] fp32, for any type that libggml has a decoder for.
Tensor decode_ggml_rows(ggml_type type, const Tensor& bytes, int64_t columns);

}  // namespace chmc
