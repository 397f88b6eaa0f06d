#include <ATen/Parallel.h>

#include <cmath>
#include <cstdlib>
#include <limits>
#include <ranges>
#include <span>
#include <utility>

#include "grid/entropy_side.h"
#include "grid/entropy_stream.h"
#include "grid/entropy_tables.h"

namespace chmc::entropy {
namespace {

/// A code as the rANS coder sees it.
struct Split {
  int parity = 0;  // of the table
  int32_t coarse = 0;
  uint32_t raw = 0;
};

CHMC_INLINE Split split_code(int32_t code, int32_t level) {
  const int32_t bits = raw_bits(level);
  // With low bits cut off, the bins lie evenly about zero, as the odd codes do.
  return {.parity = bits > 0 ? 1 : code & 1,
          .coarse = code >> (bits + 1),
          .raw = static_cast<uint32_t>(code >> 1) & ((1U << bits) - 1)};
}

/// [parity][symbol], for one level.
using Histogram = std::array<std::array<int64_t, kEscapeSymbol + 1>, 2>;

std::vector<Histogram> count_symbols(const Plane& plane) {
  const std::vector<int32_t> row_levels = plane.layout.rows.levels();
  const std::vector<int32_t> column_levels = plane.layout.columns.levels();
  const std::span<const int32_t> codes = elements<int32_t>(plane.codes);
  std::vector<Histogram> histograms(kLevels);
  size_t index = 0;
  for (const int32_t column_level : column_levels) {
    for (const int32_t row_level : row_levels) {
      const int32_t level = level_of(row_level, column_level);
      const Split split = split_code(codes[index++], level);
      ++histograms[level][split.parity][std::min<uint32_t>(split.coarse + kZeroSymbol, kEscapeSymbol)];
    }
  }
  return histograms;
}

double coded_bits(const Histogram& histogram, TableChoice choice) {
  static const auto kLog2 = [] {
    std::array<float, kSlots + 1> logs{};
    for (size_t count = 1; count < logs.size(); ++count) logs[count] = std::log2(static_cast<float>(count));
    return logs;
  }();
  double bits = 0;
  for (int parity = 0; parity < 2; ++parity) {
    const Table& chosen = table(choice, parity);
    for (int symbol = 0; symbol <= kEscapeSymbol; ++symbol) {
      if (histogram[parity][symbol] == 0) continue;
      const int32_t coarse = symbol - kZeroSymbol;
      const int32_t beyond = std::max({coarse - chosen.highest, chosen.lowest - coarse, 0});
      float each = kSlotBits - kLog2[chosen.ranges[beyond > 0 ? kEscapeSymbol : symbol].count];
      if (beyond > 0) each += 2 + (2 * kLog2[beyond]);
      bits += static_cast<double>(histogram[parity][symbol]) * each;
    }
  }
  return bits;
}

/// The table that costs least, with the bits that it takes to name one other than the `expected`.
TableChoice choose_table(const Histogram& histogram, TableChoice expected) {
  const auto naming_bits = [](int change) { return change == 0 ? 0 : 2.5 + (2 * std::log2(std::abs(change))); };
  const auto cost = [&](TableChoice choice) {
    if (choice.width < 0 || choice.width >= kTableWidths) return std::numeric_limits<double>::infinity();
    return coded_bits(histogram, choice) + naming_bits(choice.width - expected.width) +
           naming_bits(choice.shape - expected.shape);
  };
  TableChoice best = expected;
  double least = cost(best);
  if (least == 0) return best;
  for (int shape = kTableShapes - 1; shape >= 0; --shape) {
    TableChoice choice{.width = best.width, .shape = shape};
    double bits = cost(choice);
    for (const int stride : {8, -8, 3, -3, 1, -1}) {
      while (true) {
        const double next = cost({.width = choice.width + stride, .shape = shape});
        if (!(next < bits)) break;
        bits = next;
        choice.width += stride;
      }
    }
    if (bits < least) best = choice;
    least = std::min(least, bits);
  }
  return best;
}

struct CodedBlock {
  std::vector<uint16_t> words;
  std::vector<uint16_t> raw_words;  // the raw bits, lowest first
  std::vector<int32_t> escapes;     // how far each lies beyond its table
};

class PlaneWriter {
 public:
  PlaneWriter(const Plane& plane, SideWriter& side) : plane_(plane), side_(side) {}

  void write(std::vector<uint16_t>& words) {
    for (const Lines* lines : {&plane_.layout.rows, &plane_.layout.columns}) {
      side_.list(lines->steps);
      side_.list(lines->widths);
    }
    write_levels();
    const std::vector<Block> blocks = blocks_of(plane_.layout);
    std::vector<CodedBlock> coded(blocks.size());
    at::parallel_for(0, std::ssize(blocks), 1, [&](int64_t first, int64_t last) {
      for (int64_t index = first; index < last; ++index) coded[index] = code_block(blocks[index]);
    });
    for (const CodedBlock& block : coded) {
      side_.number(std::ssize(block.words));
      side_.number(std::ssize(block.raw_words));
      side_.number(std::ssize(block.escapes));
      side_.list(block.escapes);
      words.insert(words.end(), block.words.begin(), block.words.end());
      words.insert(words.end(), block.raw_words.begin(), block.raw_words.end());
    }
  }

 private:
  /// Chooses each level's table, and writes it and the gain as changes from the level before.
  void write_levels() {
    const std::vector<Histogram> histograms = count_symbols(plane_);
    std::vector<int32_t> gains;
    std::vector<int32_t> widths;
    std::vector<int32_t> shapes;
    int32_t gain = kGainUnit;
    TableChoice previous{.width = 0, .shape = kTableShapes - 1};  // its width is counted from the level's own
    for (int32_t level = plane_.layout.lowest_level(), top = plane_.layout.highest_level(); level <= top; ++level) {
      const int32_t own_width = level - (8 * raw_bits(level));
      const TableChoice choice =
          choose_table(histograms[level],
                       {.width = std::clamp(own_width + previous.width, 0, kTableWidths - 1), .shape = previous.shape});
      tables_[level] = {&table(choice, 0), &table(choice, 1)};
      gains.push_back(plane_.layout.gains[level] - std::exchange(gain, plane_.layout.gains[level]));
      widths.push_back(choice.width - own_width - previous.width);
      shapes.push_back(choice.shape - previous.shape);
      previous = {.width = choice.width - own_width, .shape = choice.shape};
    }
    side_.number(plane_.layout.first_trellis_level);
    for (const auto* changes : {&gains, &widths, &shapes}) side_.list(*changes);
  }

  static void put(const Table& chosen, int32_t coarse, uint32_t& state, CodedBlock& block) {
    const int32_t beyond = coarse - std::clamp(coarse, chosen.lowest, chosen.highest);
    if (beyond != 0) block.escapes.push_back(beyond);
    const Table::Range range = chosen.ranges[beyond != 0 ? kEscapeSymbol : coarse + kZeroSymbol];
    if (state >> (32 - kSlotBits) >= range.count) {
      block.words.push_back(static_cast<uint16_t>(state));
      state >>= kWordBits;
    }
    state = ((state / range.count) << kSlotBits) + (state % range.count) + range.start;
  }

  int32_t level_at(const Block& block, int64_t row, int64_t column) const {
    return level_of(row_levels_[block.top + row], column_levels_[block.left + column]);
  }

  std::vector<uint16_t> pack_raw_bits(const Block& block, std::span<const int32_t> codes) const {
    std::vector<uint16_t> words;
    uint32_t waiting = 0;
    int32_t count = 0;
    for (int64_t row = 0; row < block.height; ++row) {
      for (int64_t column = 0; column < block.width; ++column) {
        const int32_t level = level_at(block, row, column);
        waiting |= split_code(codes[(row * block.width) + column], level).raw << count;
        count += raw_bits(level);
        if (count < kWordBits) continue;
        words.push_back(static_cast<uint16_t>(waiting));
        waiting >>= kWordBits;
        count -= kWordBits;
      }
    }
    if (count > 0) words.push_back(static_cast<uint16_t>(waiting));
    return words;
  }

  /// rANS is last in, first out, so the block is coded backward and its output reversed.
  CodedBlock code_block(const Block& block) const {
    const Tensor by_row =
        plane_.codes.narrow(0, block.left, block.width).narrow(1, block.top, block.height).t().contiguous();
    const std::span<const int32_t> codes = elements<int32_t>(by_row);
    CodedBlock coded;
    if (has_raw_bits_) coded.raw_words = pack_raw_bits(block, codes);
    std::vector<uint32_t> states(block.lanes(), kStateFloor);
    for (int64_t row = block.height - 1; row >= 0; --row) {
      for (int64_t column = block.width - 1; column >= 0; --column) {
        const int32_t level = level_at(block, row, column);
        const Split split = split_code(codes[(row * block.width) + column], level);
        put(*tables_[level][split.parity], split.coarse, states[column % kLanes], coded);
      }
    }
    for (const uint32_t state : std::views::reverse(states)) {
      coded.words.push_back(static_cast<uint16_t>(state >> kWordBits));
      coded.words.push_back(static_cast<uint16_t>(state));
    }
    std::ranges::reverse(coded.words);
    std::ranges::reverse(coded.escapes);
    return coded;
  }

  const Plane& plane_;
  SideWriter& side_;
  std::vector<int32_t> row_levels_ = plane_.layout.rows.levels();
  std::vector<int32_t> column_levels_ = plane_.layout.columns.levels();
  bool has_raw_bits_ = raw_bits(plane_.layout.highest_level()) > 0;
  std::array<std::array<const Table*, 2>, kLevels> tables_{};
};

template <typename T>
Tensor as_bytes(std::span<T> values) {
  return at::from_blob(values.data(), {static_cast<int64_t>(values.size_bytes())}, at::kByte);
}

}  // namespace

Tensor write_stream(const Plane& plane, const std::optional<Factors>& factors) {
  SideWriter side;
  std::vector<uint16_t> words;
  side.number(plane.layout.rows.size());
  side.number(plane.layout.columns.size());
  side.number(factors ? factors->left.layout.columns.size() : 0);
  PlaneWriter(plane, side).write(words);
  if (factors) {
    PlaneWriter(factors->left, side).write(words);
    PlaneWriter(factors->right, side).write(words);
  }
  std::vector<uint8_t> side_bytes = side.finish();
  auto side_size = static_cast<uint32_t>(side_bytes.size());
  return at::cat({as_bytes(std::span(&side_size, 1)), as_bytes(std::span(side_bytes)), as_bytes(std::span(words))});
}

}  // namespace chmc::entropy
