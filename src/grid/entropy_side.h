#pragma once
// The side information of a stream: integers and lists of them, under an adaptive binary arithmetic code.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace chmc::entropy {

/// How often one binary decision has gone each way.
class BitModel {
 public:
  /// The last value in [low, high] that means 0.
  uint32_t split(uint32_t low, uint32_t high) const;
  void count(bool bit);

 private:
  std::array<uint16_t, 2> counts_{};
};

/// An integer is: whether it is nonzero, its sign, the length of its size in unary, and the size's other bits.
struct NumberModel {
  static constexpr int kMaxLength = 30;

  BitModel nonzero;
  BitModel negative;
  std::array<std::array<BitModel, kMaxLength>, 2> longer;       // by sign and length so far
  std::array<std::array<BitModel, 4>, kMaxLength + 1> leading;  // by length and bits so far
};

class SideWriter {
 public:
  /// Its size is below 2^31.
  void number(int64_t value) { put(value, numbers_); }
  /// The reader must know the length.
  void list(std::span<const int32_t> values);
  std::vector<uint8_t> finish();

 private:
  void put(int64_t value, NumberModel& model);
  bool put_bit(bool bit, BitModel& model);

  NumberModel numbers_;
  uint32_t low_ = 0;
  uint32_t high_ = UINT32_MAX;
  std::vector<uint8_t> bytes_;
};

/// Refuses a value outside [least, most], and bytes that end too soon.
class SideReader {
 public:
  explicit SideReader(std::span<const uint8_t> bytes);

  int32_t number(int64_t least, int64_t most);
  std::vector<int32_t> list(int64_t count, int64_t least, int64_t most);

 private:
  int64_t get(NumberModel& model);
  bool get_bit(BitModel& model);
  void shift_in();

  NumberModel numbers_;
  uint32_t low_ = 0;
  uint32_t high_ = UINT32_MAX;
  uint32_t window_ = 0;
  std::span<const uint8_t> rest_;
};

[[noreturn]] void refuse_damaged_stream();

}  // namespace chmc::entropy
