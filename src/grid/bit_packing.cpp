#include "grid/bit_packing.h"

#include <ATen/Parallel.h>

#include "base/check.h"

namespace chmc {

Tensor pack_bits(const Tensor& codes, int bits) {
  const int64_t columns = codes.size(1);
  Tensor words = at::empty({codes.size(0), ceil_divide(columns * bits, 32)}, at::kInt);
  const auto all_codes = elements<uint8_t>(codes);
  at::parallel_for(0, codes.size(0), 64, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      int32_t* word = words.data_ptr<int32_t>() + (row * words.size(1));
      uint64_t pending = 0;
      int held = 0;
      for (const uint8_t code : all_codes.subspan(row * columns, columns)) {
        pending |= uint64_t{code} << held;
        held += bits;
        if (held < 32) continue;
        *word++ = static_cast<int32_t>(pending);
        pending >>= 32;
        held -= 32;
      }
      if (held > 0) *word = static_cast<int32_t>(pending);
    }
  });
  return words;
}

Tensor unpack_bits(const Tensor& words, int bits, int64_t columns) {
  if (words.scalar_type() != at::kInt || words.dim() != 2 || words.size(1) != ceil_divide(columns * bits, 32)) {
    refuse("the packed codes are not int32 rows of {} values of {} bits", columns, bits);
  }
  Tensor codes = at::empty({words.size(0), columns}, at::kByte);
  const auto all_words = elements<int32_t>(words);
  const auto all_codes = elements<uint8_t>(codes);
  at::parallel_for(0, words.size(0), 64, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      const int32_t* word = all_words.data() + (row * words.size(1));
      uint64_t pending = 0;
      int held = 0;
      for (uint8_t& code : all_codes.subspan(row * columns, columns)) {
        if (held < bits) {
          pending |= uint64_t{static_cast<uint32_t>(*word++)} << held;
          held += 32;
        }
        code = pending & ((1U << bits) - 1);
        pending >>= bits;
        held -= bits;
      }
    }
  });
  return codes;
}

}  // namespace chmc
