#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace chmc {

/// A tensor as it is stored.
struct Encoded {
  std::string codec;  // kDenseCodec, or the name of the grid
  std::vector<int64_t> shape;
  std::map<std::string, Tensor> parts;  // contiguous, on the CPU

  int64_t bytes() const {
    int64_t total = 0;
    for (const auto& [name, part] : parts) total += static_cast<int64_t>(part.nbytes());
    return total;
  }
};

/// Plain floats, in the one part "values".
constexpr const char* kDenseCodec = "dense";

inline Encoded encode_dense(const Tensor& values) {
  return {.codec = kDenseCodec, .shape = values.sizes().vec(), .parts = {{"values", values.cpu().contiguous()}}};
}

/// Parts that any grid's matrix may have besides its own: it then stands for grid * rotation^T + left * right.
constexpr const char* kLeftPart = "left";          // [rows, rank] fp16
constexpr const char* kRightPart = "right";        // [rank, columns] fp16
constexpr const char* kRotationPart = "rotation";  // [1] int64, the seed of seeded_rotation()

/// The part of that name. Refuses one that is missing or has another shape; a size of -1 matches any.
Tensor part_of(const Encoded& encoded, const std::string& name, at::IntArrayRef shape);

/// The values, on the CPU: dense ones in their own type, all others in fp32. Refuses an unknown codec, and parts
/// that do not fit the shape.
Tensor decode(const Encoded& encoded);

}  // namespace chmc
