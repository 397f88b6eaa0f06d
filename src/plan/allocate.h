#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace chmc {

struct Option {
  int64_t bytes = 0;
  double loss = 0;
};

/// One option of each list, by index, with about the least loss that `budget` bytes allow.
std::vector<size_t> allocate(const std::vector<std::vector<Option>>& lists, int64_t budget);

}  // namespace chmc
