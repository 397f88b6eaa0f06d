#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace chmc {

struct Option {
  int64_t bytes = 0;
  double loss = 0;
};

/// One option of each list, by index, within `budget` bytes: from the smallest ones, it keeps taking the step that
/// buys most for each byte, until none fits.
std::vector<size_t> allocate(const std::vector<std::vector<Option>>& lists, int64_t budget);

}  // namespace chmc
