#include "grid/entropy_side.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "base/check.h"

namespace chmc::entropy {
namespace {

constexpr int kMaxCounted = 1024;
constexpr int kTopByteShift = 24;

/// Walks the decisions that spell a number. `decide(bit, model)` writes `bit` or reads one, and returns it; a reader
/// passes any `value`.
template <typename Decide>
int64_t spell(int64_t value, NumberModel& model, const Decide& decide) {
  if (!decide(value != 0, model.nonzero)) return 0;
  const bool negative = decide(value < 0, model.negative);
  const auto wanted = static_cast<uint64_t>(std::abs(value));
  int length = 0;
  while (length < NumberModel::kMaxLength && decide((wanted >> (length + 1)) != 0, model.longer[negative][length])) {
    ++length;
  }
  int64_t size = 1;
  for (int place = length - 1; place >= 0; --place) {
    BitModel even;
    size = (2 * size) + decide(((wanted >> place) & 1) != 0, size < 4 ? model.leading[length][size] : even);
  }
  return negative ? -size : size;
}

int32_t within(int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) refuse_damaged_stream();
  return static_cast<int32_t>(value);
}

}  // namespace

void refuse_damaged_stream() { refuse("the entropy-coded stream is damaged or cut short"); }

inline uint32_t BitModel::split(uint32_t low, uint32_t high) const {
  const uint32_t zero_share = (((2U * counts_[0]) + 1) << 15) / (counts_[0] + counts_[1] + 1U);
  return low + static_cast<uint32_t>((uint64_t{high - low} * zero_share) >> 16);
}

inline void BitModel::count(bool bit) {
  ++counts_[static_cast<size_t>(bit)];
  if (counts_[0] + counts_[1] < kMaxCounted) return;
  for (uint16_t& count : counts_) count /= 2;
}

bool SideWriter::put_bit(bool bit, BitModel& model) {
  const uint32_t split = model.split(low_, high_);
  low_ = bit ? split + 1 : low_;
  high_ = bit ? high_ : split;
  model.count(bit);
  for (; (low_ ^ high_) >> kTopByteShift == 0; low_ <<= 8, high_ = (high_ << 8) | 0xFF) {
    bytes_.push_back(low_ >> kTopByteShift);
  }
  return bit;
}

void SideWriter::put(int64_t value, NumberModel& model) {
  spell(value, model, [this](bool bit, BitModel& bit_model) { return put_bit(bit, bit_model); });
}

void SideWriter::list(std::span<const int32_t> values) {
  if (values.empty()) return;
  std::vector<int32_t> sorted(values.begin(), values.end());
  const auto middle = sorted.begin() + (std::ssize(sorted) / 2);
  std::ranges::nth_element(sorted, middle);
  int32_t stride = 0;
  for (const int32_t value : values) stride = std::gcd(stride, value - *middle);
  number(*middle);
  number(stride);
  if (stride == 0) return;
  NumberModel model;
  for (const int32_t value : values) put((value - *middle) / stride, model);
}

std::vector<uint8_t> SideWriter::finish() {
  for (int shift = kTopByteShift; shift >= 0; shift -= 8) bytes_.push_back(static_cast<uint8_t>(low_ >> shift));
  return std::move(bytes_);
}

SideReader::SideReader(std::span<const uint8_t> bytes) : rest_(bytes) {
  for (size_t byte = 0; byte < sizeof(window_); ++byte) shift_in();
}

void SideReader::shift_in() {
  if (rest_.empty()) refuse_damaged_stream();
  window_ = (window_ << 8) | rest_.front();
  rest_ = rest_.subspan(1);
}

inline bool SideReader::get_bit(BitModel& model) {
  const uint32_t split = model.split(low_, high_);
  const bool bit = window_ > split;
  low_ = bit ? split + 1 : low_;
  high_ = bit ? high_ : split;
  model.count(bit);
  for (; (low_ ^ high_) >> kTopByteShift == 0; low_ <<= 8, high_ = (high_ << 8) | 0xFF) shift_in();
  return bit;
}

int64_t SideReader::get(NumberModel& model) {
  return spell(0, model, [this](bool /*bit*/, BitModel& bit_model) { return get_bit(bit_model); });
}

int32_t SideReader::number(int64_t least, int64_t most) { return within(get(numbers_), least, most); }

std::vector<int32_t> SideReader::list(int64_t count, int64_t least, int64_t most) {
  if (count == 0) return {};
  std::vector<int32_t> values(count, number(least, most));
  const int64_t stride = number(0, most - least);
  if (stride == 0) return values;
  NumberModel model;
  for (int32_t& value : values) value = within(value + (stride * get(model)), least, most);
  return values;
}

}  // namespace chmc::entropy
