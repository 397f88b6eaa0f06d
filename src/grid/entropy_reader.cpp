#include <ATen/Parallel.h>

#include <cstring>
#include <span>
#include <utility>

#include "base/check.h"
#include "grid/entropy_side.h"
#include "grid/entropy_stream.h"
#include "grid/entropy_tables.h"
#include "grid/trellis.h"

namespace chmc::entropy {
namespace {

constexpr int64_t kStateWords = int64_t{2} * kLanes;
constexpr int64_t kMaxEscape = int64_t{1} << 24;

using Bytes = std::span<const uint8_t>;

Bytes take(Bytes& rest, size_t count) {
  if (count > rest.size()) refuse_damaged_stream();
  return std::exchange(rest, rest.subspan(count)).first(count);
}

struct StoredBlock {
  Block extent;
  Bytes words;
  std::vector<int32_t> escapes;
};

/// A plane's side information, in the form that the loops read.
struct StoredPlane {
  Layout layout;
  std::vector<int32_t> row_levels;
  std::vector<int32_t> column_levels;
  std::vector<float> row_steps;
  std::vector<float> column_steps;
  std::array<const Table*, size_t{2} * kLevels> tables{};  // by context: 2 * level + parity
  std::array<float, size_t{2} * kLevels> gains{};
  std::vector<StoredBlock> blocks;
};

Lines read_lines(SideReader& side, int64_t count) {
  return {.steps = side.list(count, -kMaxExponent, kMaxExponent),
          .widths = side.list(count, -kMaxExponent, kMaxExponent)};
}

void read_levels(SideReader& side, StoredPlane& plane) {
  plane.layout.first_trellis_level = side.number(0, kLevels);
  const int32_t lowest = plane.layout.lowest_level();
  const int32_t count = plane.layout.highest_level() - lowest + 1;
  const std::vector<int32_t> gains = side.list(count, -kMaxGain, kMaxGain);
  const std::vector<int32_t> widths = side.list(count, -kLevels, kLevels);
  const std::vector<int32_t> shapes = side.list(count, -kTableShapes, kTableShapes);
  int32_t gain = kGainUnit;
  int32_t width = 0;
  int32_t shape = kTableShapes - 1;
  for (int32_t index = 0; index < count; ++index) {
    const int32_t level = lowest + index;
    gain += gains[index];
    width += widths[index];
    shape += shapes[index];
    const TableChoice choice{.width = level - (8 * raw_bits(level)) + width, .shape = shape};
    if (choice.width < 0 || choice.width >= kTableWidths || shape < 0 || shape >= kTableShapes) refuse_damaged_stream();
    for (int parity = 0; parity < 2; ++parity) {
      plane.tables[(2 * level) + parity] = &table(choice, raw_bits(level) > 0 ? 1 : parity);
      plane.gains[(2 * level) + parity] = static_cast<float>(gain) / kGainUnit;
    }
  }
}

StoredPlane read_plane(SideReader& side, Bytes& words, int64_t rows, int64_t columns) {
  StoredPlane plane{.layout = {.rows = read_lines(side, rows), .columns = read_lines(side, columns)}};
  plane.row_levels = plane.layout.rows.levels();
  plane.column_levels = plane.layout.columns.levels();
  plane.row_steps = plane.layout.rows.step_sizes();
  plane.column_steps = plane.layout.columns.step_sizes();
  read_levels(side, plane);
  for (const Block& block : blocks_of(plane.layout)) {
    const int64_t count = block.height * block.width;
    const Bytes own = take(words, sizeof(uint32_t) * side.number(kStateWords, kStateWords + count));
    plane.blocks.push_back(
        {.extent = block, .words = own, .escapes = side.list(side.number(0, count), -kMaxEscape, kMaxEscape)});
  }
  return plane;
}

/// Decodes a block row by row, in three passes of which the first and the last are vector loops.
class BlockDecoder {
 public:
  BlockDecoder(const StoredPlane& plane, const StoredBlock& block)
      : plane_(plane),
        block_(block),
        width_(block.extent.width),
        // A row takes at most a word a column, so with that much padding the end is checked once a row.
        words_((block.words.size() / sizeof(uint32_t)) + width_),
        next_word_(words_.data() + kStateWords),
        column_levels_(plane.column_levels.data() + block.extent.left),
        top_column_level_(*std::max_element(column_levels_, column_levels_ + width_)) {
    std::memcpy(words_.data(), block.words.data(), block.words.size());
    std::memcpy(states_.data(), block.words.data(), sizeof(states_));
  }

  CHMC_INLINE void decode(float* matrix) {
    const uint32_t* end = words_.data() + words_.size() - width_;
    for (int64_t row = block_.extent.top; row < block_.extent.top + block_.extent.height; ++row) {
      find_contexts(plane_.row_levels[row]);
      if (raw_bits(level_of(plane_.row_levels[row], top_column_level_)) > 0) {
        read_halves<true>();
      } else {
        read_halves<false>();
      }
      if (next_word_ > end) refuse_damaged_stream();
      write_row(plane_.row_steps[row], matrix + (row * plane_.layout.columns.size()) + block_.extent.left);
    }
    if (next_word_ != end || escapes_used_ != block_.escapes.size() ||
        std::ranges::count(states_, kStateFloor) != kLanes) {
      refuse_damaged_stream();
    }
  }

 private:
  CHMC_INLINE void find_contexts(int32_t row_level) {
    const int32_t first_trellis_level = plane_.layout.first_trellis_level;
#pragma omp simd
    for (int64_t column = 0; column < width_; ++column) {
      const int32_t level = level_of(row_level, column_levels_[column]);
      contexts_[column] = (2 * level) + (trellis_[column] & static_cast<uint32_t>(level >= first_trellis_level));
    }
  }

  int32_t escaped(const Table& chosen) {
    if (escapes_used_ == block_.escapes.size()) refuse_damaged_stream();
    const int32_t beyond = block_.escapes[escapes_used_++];
    return beyond + (beyond > 0 ? chosen.highest : chosen.lowest);
  }

  template <bool kWithRawBits>
  CHMC_INLINE void read_half(int64_t column, uint64_t& state, const uint32_t*& word) {
    const uint32_t context = contexts_[column];
    const Table& chosen = *plane_.tables[context];
    const uint64_t slot = state % kSlots;
    const uint32_t symbol = chosen.symbols[slot];
    const Table::Range& range = chosen.ranges[symbol];
    state = (range.count * (state >> kSlotBits)) + slot - range.start;
    uint32_t half = symbol - kZeroSymbol;  // Unsigned, so that a damaged stream only wraps.
    if (symbol == kEscapeSymbol) [[unlikely]] {
      half = escaped(chosen);
    }
    if constexpr (kWithRawBits) {
      const int32_t bits = raw_bits(static_cast<int32_t>(context / 2));
      half = (half << bits) | (static_cast<uint32_t>(state) & ((1U << bits) - 1));
      state >>= bits;
    }
    halves_[column] = half;
    // Arithmetic, since a branch here is as often mispredicted as taken.
    const uint64_t refill = state < kStateFloor ? 1 : 0;
    state = (state << (32 * refill)) | (*word & -refill);
    word += refill;
  }

  template <bool kWithRawBits>
  CHMC_INLINE void read_halves() {
    auto [first, second, third, fourth] = states_;
    const uint32_t* word = next_word_;
    const int64_t width = width_;
    int64_t column = 0;
    for (; column + kLanes <= width; column += kLanes) {
      read_half<kWithRawBits>(column, first, word);
      read_half<kWithRawBits>(column + 1, second, word);
      read_half<kWithRawBits>(column + 2, third, word);
      read_half<kWithRawBits>(column + 3, fourth, word);
    }
    states_ = {first, second, third, fourth};
    for (; column < width; ++column) read_half<kWithRawBits>(column, states_[column % kLanes], word);
    next_word_ = word;
  }

  CHMC_INLINE void write_row(float row_step, float* values) {
    const auto first_trellis_context = static_cast<uint32_t>(2 * plane_.layout.first_trellis_level);
    const float* column_steps = plane_.column_steps.data() + block_.extent.left;
    const float* gains = plane_.gains.data();
#pragma omp simd
    for (int64_t column = 0; column < width_; ++column) {
      const uint32_t context = contexts_[column];
      const uint32_t code = (2 * halves_[column]) + (context & 1);
      const uint32_t state = trellis_[column];
      trellis_[column] = context >= first_trellis_context ? trellis::next_state(state, code) : state;
      values[column] =
          static_cast<float>(static_cast<int32_t>(code)) * gains[context] * column_steps[column] * row_step;
    }
  }

  const StoredPlane& plane_;
  const StoredBlock& block_;
  int64_t width_;
  std::vector<uint32_t> words_;
  const uint32_t* next_word_;
  size_t escapes_used_ = 0;
  const int32_t* column_levels_;
  int32_t top_column_level_;
  std::array<uint64_t, kLanes> states_{};
  // By column. A half is a code without its parity: floor(code / 2).
  std::array<uint32_t, kBlockSide> trellis_{};
  std::array<uint32_t, kBlockSide> contexts_{};
  std::array<uint32_t, kBlockSide> halves_{};
};

CHMC_VECTORISED void decode_block(const StoredPlane& plane, const StoredBlock& block, float* matrix) {
  BlockDecoder(plane, block).decode(matrix);
}

Tensor decode_plane(const StoredPlane& plane) {
  Tensor matrix = at::empty({plane.layout.rows.size(), plane.layout.columns.size()}, at::kFloat);
  float* values = matrix.data_ptr<float>();
  at::parallel_for(0, std::ssize(plane.blocks), 1, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) decode_block(plane, plane.blocks[index], values);
  });
  return matrix;
}

}  // namespace

Tensor read_stream(const Tensor& stream, int64_t rows, int64_t columns) {
  Bytes rest = elements<uint8_t>(stream);
  uint32_t side_size = 0;
  std::memcpy(&side_size, take(rest, sizeof(side_size)).data(), sizeof(side_size));
  SideReader side(take(rest, side_size));
  if (side.number(1, kMaxSide) != rows || side.number(1, kMaxSide) != columns) {
    refuse("the entropy-coded stream is not that of a matrix of {} x {}", rows, columns);
  }
  const int64_t rank = side.number(0, std::min({kMaxRank, rows, columns}));
  const StoredPlane plane = read_plane(side, rest, rows, columns);
  Tensor matrix = decode_plane(plane);
  if (rank > 0) {
    const Tensor left = decode_plane(read_plane(side, rest, rows, rank)).mul_(plane.layout.rows.width_sizes());
    const Tensor right = decode_plane(read_plane(side, rest, columns, rank)).mul_(plane.layout.columns.width_sizes());
    matrix.addmm_(left, right.t());
  }
  if (!rest.empty()) refuse_damaged_stream();
  return matrix;
}

}  // namespace chmc::entropy
