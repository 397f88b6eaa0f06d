#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"

namespace chmc {

/// Where a tensor lies in its file.
struct TensorExtent {
  std::string name;
  int64_t offset = 0;
  int64_t bytes = 0;
  int64_t rows = 1;
  bool rounded = false;
};

/// Refuses a file that ends in zeros as an unfinished download or copy does: they begin at no border of the model's
/// own. Whole tensors, or the last rows of one, may be zero on purpose.
void check_no_zero_tail(const InputFile& file, std::vector<TensorExtent> tensors);

}  // namespace chmc
