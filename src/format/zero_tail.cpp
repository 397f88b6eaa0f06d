#include "format/zero_tail.h"

#include <algorithm>
#include <functional>

#include "base/check.h"

namespace chmc {
namespace {

/// The end of the last byte from `first` on that is not zero; `first` if there is none.
int64_t end_of_nonzero_bytes(const InputFile& file, int64_t first) {
  constexpr int64_t kStride = int64_t{1} << 16;
  for (int64_t end = file.size(); end > first; end -= kStride) {
    const int64_t begin = std::max(first, end - kStride);
    const size_t last = file.read(begin, end - begin).find_last_not_of('\0');
    if (last != std::string::npos) return begin + static_cast<int64_t>(last) + 1;
  }
  return first;
}

/// Among signed zeros, or the blocks of a dead matrix, a tail may begin anywhere.
bool follows_mostly_zeros(const InputFile& file, int64_t first, int64_t tail) {
  const int64_t count = std::min<int64_t>(tail - first, 512);
  return 3 * std::ranges::count(file.read(tail - count, count), '\0') >= 2 * count;
}

}  // namespace

void check_no_zero_tail(const InputFile& file, std::vector<TensorExtent> tensors) {
  constexpr int64_t kLeastTailBytes = 4096;
  constexpr int64_t kMostSilencedMatrices = 2;  // a block's two output layers
  std::erase_if(tensors, [](const TensorExtent& tensor) { return tensor.bytes == 0; });
  if (tensors.empty()) return;
  std::ranges::sort(tensors, {}, &TensorExtent::offset);
  const int64_t tail = end_of_nonzero_bytes(file, tensors.front().offset);
  if (file.size() - tail < kLeastTailBytes || follows_mostly_zeros(file, tensors.front().offset, tail)) return;

  const auto after = std::ranges::lower_bound(tensors, tail, {}, &TensorExtent::offset);
  const TensorExtent& cut = *std::prev(after);
  const int64_t zeros = std::max<int64_t>(cut.offset + cut.bytes - tail, 0);
  const int64_t row_bytes = std::max<int64_t>(cut.bytes / cut.rows, 1);
  const int64_t matrices =
      std::count_if(after, tensors.end(), [](const TensorExtent& next) { return next.rows > 1 && !next.rounded; });
  const bool is_last = file.size() - cut.offset - cut.bytes < cut.bytes / 16;  // but for a norm or a bias
  // A pruned row may end in a few zeros by chance.
  const bool at_border = (is_last ? zeros % row_bytes : zeros) <= row_bytes / 16;
  if (at_border && matrices <= kMostSilencedMatrices) return;
  refuse("{} ends in {} zero bytes, from tensor {} on, as an unfinished download does; get the file again",
         file.path().string(), file.size() - tail, cut.name);
}

}  // namespace chmc
