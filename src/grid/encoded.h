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

/// The values, on the CPU: dense ones in their own type, all others in fp32. Refuses an unknown codec, and parts
/// that do not fit the shape.
Tensor decode(const Encoded& encoded);

}  // namespace chmc
