#include "support/plain_decoder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <stdexcept>
#include <tuple>

namespace chmc::test {
namespace {

using List = std::vector<int64_t>;
using Queue = std::deque<int64_t>;

void require(bool rule) {
  if (!rule) throw std::runtime_error("the stream breaks a rule of the format");
}

int64_t pop(Queue& queue) {
  require(!queue.empty());
  const int64_t value = queue.front();
  queue.pop_front();
  return value;
}

class Side {
 public:
  explicit Side(Queue bytes) : bytes_(std::move(bytes)) {
    for (int byte = 0; byte < 4; ++byte) window_ = (window_ << 8) + pop(bytes_);
  }

  int64_t number() { return integer(numbers_); }

  List list(int64_t count) {
    if (count == 0) return {};
    List items(count, number());
    const int64_t stride = number();
    Set set;
    for (int64_t& item : items) item += stride == 0 ? 0 : stride * integer(set);
    return items;
  }

 private:
  using Model = std::array<uint64_t, 2>;
  enum class Kind : uint8_t { kNonzero, kSign, kLonger, kLeading };
  using Set = std::map<std::tuple<Kind, int64_t, int64_t>, Model>;

  int64_t bit(Model& model) {
    const uint32_t split = low_ + ((high_ - low_) * ((((2 * model[0]) + 1) << 15) / (model[0] + model[1] + 1)) >> 16);
    const bool one = window_ > split;
    (one ? low_ : high_) = one ? split + 1 : split;
    ++model[one ? 1 : 0];
    if (model[0] + model[1] == 1024) model = {model[0] / 2, model[1] / 2};
    while (low_ >> 24 == high_ >> 24) {
      low_ <<= 8;
      high_ = (high_ << 8) + 255;
      window_ = (window_ << 8) + pop(bytes_);
    }
    return one ? 1 : 0;
  }

  int64_t integer(Set& set) {
    if (bit(set[{Kind::kNonzero, 0, 0}]) == 0) return 0;
    const int64_t negative = bit(set[{Kind::kSign, 0, 0}]);
    int64_t length = 0;
    while (length < 30 && bit(set[{Kind::kLonger, negative, length}]) == 1) ++length;
    int64_t size = 1;
    for (int64_t place = 0; place < length; ++place) {
      Model fresh{};
      size = (2 * size) + bit(size < 4 ? set[{Kind::kLeading, length, size}] : fresh);
    }
    return negative == 1 ? -size : size;
  }

  Queue bytes_;
  Set numbers_;
  uint32_t low_ = 0;
  uint32_t high_ = UINT32_MAX;
  uint32_t window_ = 0;
};

float power(int64_t exponent) {
  const std::array<float, 8> mantissas{32768, 35734, 38968, 42495, 46341, 50535, 55109, 60097};
  return std::ldexp(mantissas.at(exponent & 7), static_cast<int>(exponent >> 3) - 15);
}

struct Level {
  int64_t gain = 0;
  int64_t raw = 0;
  std::array<List, 2> tables;
};

struct BlockData {
  Queue coded;
  Queue raw_bits;
  Queue escapes;
};

int64_t read_half(const List& counts, int64_t raw, int64_t& state, BlockData& data) {
  const int64_t slot = state & 4095;
  int64_t symbol = 0;
  int64_t start = 0;
  while (slot >= start + counts[symbol]) start += counts[symbol++];
  state = (counts[symbol] * (state >> 12)) + slot - start;
  if (state < 65536) state = (state * 65536) + pop(data.coded);
  if (symbol == 255) {
    const int64_t escape = pop(data.escapes);
    symbol = escape > 0 ? 254 : 0;
    while (counts[symbol] == 0) symbol += escape > 0 ? -1 : 1;
    symbol += escape;
  }
  int64_t half = (symbol - 127) * (int64_t{1} << raw);
  for (int64_t place = 0; place < raw; ++place) half += pop(data.raw_bits) << place;
  return half;
}

struct Plane {
  Plane(Side& side, Queue& words, int64_t row_count, int64_t column_count)
      : rows(row_count),
        columns(column_count),
        row_step(side.list(rows)),
        row_width(side.list(rows)),
        column_step(side.list(columns)),
        column_width(side.list(columns)),
        first_trellis_level(side.number()),
        values(rows * columns) {
    read_levels(side);
    for (int64_t top = 0; top < rows; top += 1024) {
      for (int64_t left = 0; left < columns; left += 1024) read_block(block_data(side, words), top, left);
    }
  }

  int64_t level_at(int64_t row, int64_t column) const {
    return std::clamp<int64_t>(row_width[row] - row_step[row] + column_width[column] - column_step[column] + 24, 0,
                               191);
  }

  void read_levels(Side& side) {
    int64_t lowest = 191;
    int64_t highest = 0;
    for (int64_t index = 0; index < rows * columns; ++index) {
      lowest = std::min(lowest, level_at(index / columns, index % columns));
      highest = std::max(highest, level_at(index / columns, index % columns));
    }
    std::array<List, 3> sums;
    for (List& sum : sums) {
      sum = side.list(highest - lowest + 1);
      std::partial_sum(sum.begin(), sum.end(), sum.begin());
    }
    for (int64_t level = lowest; level <= highest; ++level) {
      const int64_t raw = std::max<int64_t>((level / 8) - 7, 0);
      const auto width = static_cast<int>(level - (8 * raw) + sums[1][level - lowest]);
      const auto shape = static_cast<int>(7 + sums[2][level - lowest]);
      levels[level] = {.gain = 1024 + sums[0][level - lowest],
                       .raw = raw,
                       .tables = {plain_table(width, shape, 0), plain_table(width, shape, 1)}};
    }
  }

  static BlockData block_data(Side& side, Queue& words) {
    BlockData data;
    for (int64_t count = side.number(); count > 0; --count) data.coded.push_back(pop(words));
    for (int64_t count = side.number(); count > 0; --count) {
      const int64_t word = pop(words);
      for (int place = 0; place < 16; ++place) data.raw_bits.push_back((word >> place) & 1);
    }
    for (const int64_t escape : side.list(side.number())) data.escapes.push_back(escape);
    return data;
  }

  void read_block(BlockData data, int64_t top, int64_t left) {
    List trellis(std::min<int64_t>(1024, columns - left));
    List states(std::min<size_t>(trellis.size(), 32));
    for (int64_t& state : states) {
      state = pop(data.coded);
      state += pop(data.coded) << 16;
    }
    for (int64_t row = top; row < std::min(top + 1024, rows); ++row) {
      for (int64_t own = 0; own < std::ssize(trellis); ++own) {
        const int64_t column = left + own;
        const Level& level = levels.at(level_at(row, column));
        const bool on_trellis = level_at(row, column) >= first_trellis_level;
        const int64_t parity = on_trellis ? trellis[own] & 1 : 0;
        const int64_t code =
            (2 * read_half(level.tables[level.raw > 0 ? 1 : parity], level.raw, states[own & 31], data)) + parity;
        if (on_trellis)
          trellis[own] = (trellis[own] ^ ((code & 1) != 0 ? 0515 : 0) ^ ((code & 2) != 0 ? 0362 : 0)) >> 1;
        values[(row * columns) + column] = static_cast<float>(code) * (static_cast<float>(level.gain) / 1024) *
                                           power(column_step[column]) * power(row_step[row]);
      }
    }
    require(data.coded.empty() && data.escapes.empty() && std::ranges::count(states, 65536) == std::ssize(states));
  }

  int64_t rows;
  int64_t columns;
  List row_step;
  List row_width;
  List column_step;
  List column_width;
  int64_t first_trellis_level;
  std::map<int64_t, Level> levels;
  std::vector<float> values;
};

}  // namespace

std::vector<int64_t> plain_table(int width, int shape, int parity) {
  const uint64_t knee = std::array<uint64_t, 4>{256, 304, 362, 431}.at(width & 3) << ((width / 4) + shape + 1);
  std::array<uint64_t, 255> densities{};
  for (int symbol = 0; symbol <= 254 - parity; ++symbol) {
    const int code = (2 * (symbol - 127)) + parity;
    uint64_t& density = densities.at(symbol);
    density = ((knee + (parity << 14)) << 26) / (knee + (static_cast<uint64_t>(code * code) << 14));
    for (int time = 0; time < shape; ++time) density = (density * density) >> 26;
  }
  const uint64_t total = std::accumulate(densities.begin(), densities.end(), uint64_t{0});
  const auto share = [&](uint64_t part) {
    return std::max<int64_t>(1, static_cast<int64_t>(((4096 * part) + (total / 2)) / total));
  };
  List counts;
  uint64_t rest = 0;
  for (const uint64_t density : densities) {
    counts.push_back(12288 * density >= total ? share(density) : 0);
    rest += counts.back() == 0 ? density : 0;
  }
  counts.push_back(share(rest));
  int64_t sum = std::accumulate(counts.begin(), counts.end(), int64_t{0});
  for (int symbol = 127; sum != 4096; symbol = symbol == 254 ? 127 : 254 - symbol - (symbol >= 127 ? 1 : 0)) {
    const int64_t change = sum < 4096 ? 1 : -1;
    if (counts[symbol] < 2) continue;
    counts[symbol] += change;
    sum += change;
  }
  return counts;
}

std::vector<float> plain_decode(const std::vector<uint8_t>& stream) {
  Queue bytes(stream.begin(), stream.end());
  int64_t side_size = 0;
  for (int place = 0; place < 32; place += 8) side_size += pop(bytes) << place;
  Queue side_bytes;
  while (std::ssize(side_bytes) < side_size) side_bytes.push_back(pop(bytes));
  Queue words;
  while (!bytes.empty()) {
    words.push_back(pop(bytes));
    words.back() += pop(bytes) << 8;
  }
  Side side(side_bytes);
  const int64_t rows = side.number();
  const int64_t columns = side.number();
  const int64_t rank = side.number();
  Plane matrix(side, words, rows, columns);
  if (rank > 0) {
    const Plane left(side, words, rows, rank);
    const Plane right(side, words, columns, rank);
    for (int64_t index = 0; index < rows * columns * rank; ++index) {
      const int64_t row = index / rank / columns;
      const int64_t column = index / rank % columns;
      matrix.values[index / rank] +=
          (left.values[(row * rank) + (index % rank)] * power(matrix.row_width[row])) *
          (right.values[(column * rank) + (index % rank)] * power(matrix.column_width[column]));
    }
  }
  require(words.empty());
  return matrix.values;
}

}  // namespace chmc::test
