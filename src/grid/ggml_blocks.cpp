#include "grid/ggml_blocks.h"

#include <ATen/Parallel.h>

#include <array>
#include <cstring>

#include "base/suggest.h"
#include "grid/ggml_grid.h"

namespace chmc {
namespace {

constexpr int kSuperblock = 256;

/// Writes the fields of a block one after another.
class Fields {
 public:
  explicit Fields(uint8_t* bytes) : next_(bytes) {}

  Fields& half(float value) {
    const at::Half rounded = value;
    std::memcpy(next_, &rounded, sizeof(rounded));
    next_ += sizeof(rounded);
    return *this;
  }

  /// Takes Bits bits, from bit Shift up, of each of Count values. A run of values fills the lowest free bits of as
  /// many bytes, and the next run lies above it in the same bytes, until those are full.
  template <int Count, int Bits, int Run, int Shift = 0>
  Fields& plane(const uint8_t* values) {
    for (int filled = 0; filled < Count * Bits / 8; filled += Run, next_ += Run) {
      std::array<uint8_t, Run> bytes{};
      for (int bit = 0; bit < 8; bit += Bits, values += Run) {
        for (int i = 0; i < Run; ++i) bytes[i] |= ((values[i] >> Shift) & ((1 << Bits) - 1)) << bit;
      }
      std::memcpy(next_, bytes.data(), Run);
    }
    return *this;
  }

  template <size_t Count>
  Fields& bytes(const std::array<uint8_t, Count>& values) {
    return plane<Count, 8, Count>(values.data());
  }

 private:
  uint8_t* next_;
};

/// Whole numbers plus `bias`, as bytes in two's complement.
template <size_t Count, typename Number>
std::array<uint8_t, Count> biased(const Number* numbers, int bias = 0) {
  std::array<uint8_t, Count> bytes{};
  for (size_t i = 0; i < Count; ++i) bytes[i] = static_cast<uint8_t>(static_cast<int>(numbers[i]) + bias);
  return bytes;
}

/// The 6-bit scales and offsets of Q4_K and Q5_K. The first four of each keep a byte, whose top two bits are those
/// of the last four.
std::array<uint8_t, 12> six_bit_pairs(const GgmlBlock& block) {
  const auto scales = biased<8>(block.scales);
  const auto offsets = biased<8>(block.offsets);
  std::array<uint8_t, 12> bytes{};
  for (int i = 0; i < 4; ++i) {
    bytes[i] = scales[i] | (scales[i + 4] >> 4 << 6);
    bytes[i + 4] = offsets[i] | (offsets[i + 4] >> 4 << 6);
    bytes[i + 8] = (scales[i + 4] & 15) | ((offsets[i + 4] & 15) << 4);
  }
  return bytes;
}

void pack_q4_0(const GgmlBlock& block, uint8_t* bytes) {
  Fields(bytes).half(*block.scales).plane<32, 4, 16>(block.codes);
}

void pack_q4_1(const GgmlBlock& block, uint8_t* bytes) {
  Fields(bytes).half(*block.scales).half(-*block.offsets).plane<32, 4, 16>(block.codes);
}

void pack_q5_0(const GgmlBlock& block, uint8_t* bytes) {
  Fields(bytes).half(*block.scales).plane<32, 1, 1, 4>(block.codes).plane<32, 4, 16>(block.codes);
}

void pack_q5_1(const GgmlBlock& block, uint8_t* bytes) {
  Fields fields(bytes);
  fields.half(*block.scales).half(-*block.offsets);
  fields.plane<32, 1, 1, 4>(block.codes).plane<32, 4, 16>(block.codes);
}

void pack_q8_0(const GgmlBlock& block, uint8_t* bytes) {
  Fields(bytes).half(*block.scales).bytes(biased<32>(block.codes, -127));
}

void pack_iq4_xs(const GgmlBlock& block, uint8_t* bytes) {
  const auto scales = biased<8>(block.scales, 32);
  Fields fields(bytes);
  fields.half(*block.scale_unit).plane<8, 2, 1, 4>(scales.data()).plane<8, 4, 1>(scales.data());
  fields.plane<kSuperblock, 4, 16>(block.codes);
}

void pack_q2_k(const GgmlBlock& block, uint8_t* bytes) {
  auto pairs = biased<16>(block.scales);
  const auto offsets = biased<16>(block.offsets);
  for (size_t i = 0; i < pairs.size(); ++i) pairs[i] |= offsets[i] << 4;
  Fields(bytes).bytes(pairs).plane<kSuperblock, 2, 32>(block.codes).half(*block.scale_unit).half(*block.offset_unit);
}

void pack_q3_k(const GgmlBlock& block, uint8_t* bytes) {
  const auto scales = biased<16>(block.scales, 32);
  Fields fields(bytes);
  fields.plane<kSuperblock, 1, 32, 2>(block.codes).plane<kSuperblock, 2, 32>(block.codes);
  fields.plane<16, 4, 8>(scales.data()).plane<16, 2, 4, 4>(scales.data()).half(*block.scale_unit);
}

void pack_q4_k(const GgmlBlock& block, uint8_t* bytes) {
  Fields fields(bytes);
  fields.half(*block.scale_unit).half(*block.offset_unit).bytes(six_bit_pairs(block));
  fields.plane<kSuperblock, 4, 32>(block.codes);
}

void pack_q5_k(const GgmlBlock& block, uint8_t* bytes) {
  Fields fields(bytes);
  fields.half(*block.scale_unit).half(*block.offset_unit).bytes(six_bit_pairs(block));
  fields.plane<kSuperblock, 1, 32, 4>(block.codes).plane<kSuperblock, 4, 32>(block.codes);
}

void pack_q6_k(const GgmlBlock& block, uint8_t* bytes) {
  Fields fields(bytes);
  fields.plane<kSuperblock, 4, 64>(block.codes).plane<kSuperblock, 2, 32, 4>(block.codes);
  fields.bytes(biased<16>(block.scales)).half(*block.scale_unit);
}

constexpr std::array<float, 16> kNonLinearLevels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                    1,    13,   25,  38,  53,  69,  89,  113};

constexpr GroupLayout kNonLinear = {.levels = 16, .lowest = 0, .table = kNonLinearLevels};

constexpr GroupLayout centred(int levels, int64_t group = 32) {
  return {.group = group, .levels = levels, .lowest = -(levels / 2)};
}

constexpr GroupLayout with_offsets(int levels, int64_t group = 32) {
  return {.group = group, .levels = levels, .lowest = 0, .offsets = true};
}

constexpr GroupLayout in_superblocks(GroupLayout layout, int least_multiple, int most_multiple) {
  layout.superblock = kSuperblock;
  layout.least_multiple = least_multiple;
  layout.most_multiple = most_multiple;
  return layout;
}

constexpr std::array<GgmlBlockType, 12> kTypes = {{
    {"Q2_K", GGML_TYPE_Q2_K, in_superblocks(with_offsets(4, 16), 0, 15), pack_q2_k},
    {"Q3_K", GGML_TYPE_Q3_K, in_superblocks(centred(8, 16), -32, 31), pack_q3_k},
    {"IQ4_XS", GGML_TYPE_IQ4_XS, in_superblocks(kNonLinear, -32, 31), pack_iq4_xs},
    {"IQ4_NL", GGML_TYPE_IQ4_NL, kNonLinear, pack_q4_0},
    {"Q4_0", GGML_TYPE_Q4_0, centred(16), pack_q4_0},
    {"Q4_K", GGML_TYPE_Q4_K, in_superblocks(with_offsets(16), 0, 63), pack_q4_k},
    {"Q4_1", GGML_TYPE_Q4_1, with_offsets(16), pack_q4_1},
    {"Q5_0", GGML_TYPE_Q5_0, centred(32), pack_q5_0},
    {"Q5_K", GGML_TYPE_Q5_K, in_superblocks(with_offsets(32), 0, 63), pack_q5_k},
    {"Q5_1", GGML_TYPE_Q5_1, with_offsets(32), pack_q5_1},
    {"Q6_K", GGML_TYPE_Q6_K, in_superblocks(centred(64, 16), -128, 127), pack_q6_k},
    // Without -128, which llama.cpp never writes and which has no negative in the bytes that its kernels work on.
    {"Q8_0", GGML_TYPE_Q8_0, centred(255), pack_q8_0},
}};

}  // namespace

std::span<const GgmlBlockType> ggml_block_types() { return kTypes; }

const GgmlBlockType& ggml_block_type(std::string_view name) {
  const std::string wanted = lower_case(name);
  for (const GgmlBlockType& type : kTypes) {
    if (lower_case(type.name) == wanted) return type;
  }
  refuse_unknown("GGUF type", name, ggml_grid_names());
}

Tensor decode_ggml_rows(ggml_type type, const Tensor& bytes, int64_t columns) {
  const int64_t row_bytes = bytes.size(1);
  Tensor values = at::empty({bytes.size(0), columns}, at::kFloat);
  const uint8_t* from = elements<uint8_t>(bytes).data();
  float* to = elements<float>(values).data();
  const ggml_to_float_t to_float = ggml_get_type_traits(type)->to_float;
  at::parallel_for(0, bytes.size(0), /*grain_size=*/16, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) to_float(from + row * row_bytes, to + row * columns, columns);
  });
  return values;
}

}  // namespace chmc
