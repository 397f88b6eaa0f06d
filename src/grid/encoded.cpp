#include "grid/encoded.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/check.h"
#include "grid/grid.h"
#include "grid/rotation.h"

namespace chmc {

Tensor part_of(const Encoded& encoded, const std::string& name, at::IntArrayRef shape) {
  const auto found = encoded.parts.find(name);
  const auto matches = [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; };
  if (found == encoded.parts.end() || !std::ranges::equal(found->second.sizes(), shape, matches)) {
    refuse("a {} tensor of shape {} lacks a fitting part '{}'", encoded.codec, encoded.shape, name);
  }
  return found->second;
}

Tensor decode(const Encoded& encoded) {
  if (encoded.codec == kDenseCodec) return part_of(encoded, "values", encoded.shape);
  const GridPtr grid = find_grid(encoded.codec);
  if (encoded.shape.size() != 2 || !grid->fits(encoded.shape[0], encoded.shape[1])) {
    refuse("{} cannot hold a tensor of shape {}", encoded.codec, encoded.shape);
  }
  Tensor values = grid->decode(encoded);
  if (encoded.parts.contains(kRotationPart)) {
    values = values.mm(seeded_rotation(values.size(1), part_of(encoded, kRotationPart, {1}).item<int64_t>()).t());
  }
  if (encoded.parts.contains(kLeftPart)) {
    const Tensor left = part_of(encoded, kLeftPart, {values.size(0), -1});
    values.addmm_(left.to(at::kFloat), part_of(encoded, kRightPart, {left.size(1), values.size(1)}).to(at::kFloat));
  }
  return values;
}

}  // namespace chmc
