#include <ATen/Parallel.h>

#include <bit>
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

constexpr int64_t kMaxEscape = int64_t{1} << 24;

constexpr auto kLaneBits = [] {
  std::array<uint32_t, kLanes> bits{};
  for (size_t lane = 0; lane < bits.size(); ++lane) bits[lane] = 1U << lane;
  return bits;
}();

using Bytes = std::span<const uint8_t>;

Bytes take(Bytes& rest, size_t count) {
  if (count > rest.size()) refuse_damaged_stream();
  return std::exchange(rest, rest.subspan(count)).first(count);
}

struct StoredBlock {
  Block extent;
  Bytes words;
  Bytes raw_words;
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
    plane.blocks.push_back(
        {.extent = block,
         .words = take(words, sizeof(uint16_t) * side.number(2 * block.lanes(), (2 * block.lanes()) + count)),
         .raw_words = take(words, sizeof(uint16_t) * side.number(0, count)),
         .escapes = side.list(side.number(0, count), -kMaxEscape, kMaxEscape)});
  }
  return plane;
}

/// A copy with zeros after it. A row takes at most a word a column, so the end needs checking only once a row.
std::vector<uint16_t> padded(Bytes bytes) {
  std::vector<uint16_t> words((bytes.size() / sizeof(uint16_t)) + kBlockSide + 2);
  std::ranges::copy(bytes, reinterpret_cast<uint8_t*>(words.data()));
  return words;
}

/// Finds the symbol and the range of each lane's slot. Not inlined: amid vector code, compilers copy its inputs about.
[[gnu::noinline]] void look_up(const Table* const* tables, const uint32_t* contexts, const uint32_t* states,
                               int64_t lanes, uint32_t* symbols, uint32_t* ranges) {
  const auto look_up_lane = [&](int64_t lane) {
    const Table& chosen = *tables[contexts[lane]];
    const uint32_t symbol = chosen.symbols[states[lane] % kSlots];
    ranges[lane] = std::bit_cast<uint32_t>(chosen.ranges[symbol]);
    symbols[lane] = symbol;
  };
  if (lanes == kLanes) {
#pragma GCC unroll 32
    for (int64_t lane = 0; lane < kLanes; ++lane) look_up_lane(lane);
  } else {
    for (int64_t lane = 0; lane < lanes; ++lane) look_up_lane(lane);
  }
}

/// Decodes a block row by row, in short passes of which most are vector loops.
class BlockDecoder {
 public:
  BlockDecoder(const StoredPlane& plane, const StoredBlock& block)
      : plane_(plane),
        block_(block),
        width_(block.extent.width),
        column_levels_(&plane.column_levels[block.extent.left]),
        words_(padded(block.words)),
        raw_words_(padded(block.raw_words)),
        words_used_(2 * block.extent.lanes()) {
    std::memcpy(states_.data(), words_.data(), words_used_ * sizeof(uint16_t));
  }

  CHMC_INLINE void decode(float* matrix) {
    for (int64_t row = block_.extent.top; row < block_.extent.top + block_.extent.height; ++row) {
      float* values = matrix + (row * plane_.layout.columns.size()) + block_.extent.left;
      find_contexts(plane_.row_levels[row]);
      int64_t column = 0;
      for (; column + kLanes <= width_; column += kLanes) {
        __builtin_prefetch(values + column, 1);
        __builtin_prefetch(values + column + (kLanes / 2), 1);
        read_turn(column, kLanes);
      }
      if (column < width_) read_turn(column, width_ - column);

      if (words_used_ * sizeof(uint16_t) > block_.words.size() || raw_bits_used_ > 8 * block_.raw_words.size()) {
        refuse_damaged_stream();
      }
      write_row(plane_.row_steps[row], values);
    }
    if (words_used_ * sizeof(uint16_t) != block_.words.size() || escapes_used_ != block_.escapes.size() ||
        std::ranges::count(states_, kStateFloor) != block_.extent.lanes()) {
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

  /// Reads one symbol on each of the first `lanes` states, for the columns from `first` on.
  CHMC_INLINE void read_turn(int64_t first, int64_t lanes) {
    uint32_t* halves = &halves_[first];
    look_up(plane_.tables.data(), &contexts_[first], states_.data(), lanes, halves, ranges_.data());
    uint32_t drained = 0;
    uint32_t escaped = 0;
    uint32_t wide = 0;
#pragma omp simd reduction(| : drained, escaped, wide)
    for (int32_t lane = 0; lane < static_cast<int32_t>(lanes); ++lane) {
      const uint32_t range = ranges_[lane];
      const uint32_t state =
          ((range >> 16) * (states_[lane] >> kSlotBits)) + (states_[lane] % kSlots) - (range & 0xFFFF);
      states_[lane] = state;
      drained |= state < kStateFloor ? kLaneBits[lane] : 0;
      escaped |= halves[lane] == kEscapeSymbol ? kLaneBits[lane] : 0;
      wide |= contexts_[first + lane] >= 2 * kFirstRawLevel ? kLaneBits[lane] : 0;
      halves[lane] -= kZeroSymbol;
    }
    for (; drained != 0; drained &= drained - 1) {
      uint32_t& state = states_[std::countr_zero(drained)];
      state = (state << kWordBits) | words_[words_used_++];
    }
    for (; escaped != 0; escaped &= escaped - 1) read_escape(first + std::countr_zero(escaped));
    for (; wide != 0; wide &= wide - 1) append_raw_bits(first + std::countr_zero(wide));
  }

  void read_escape(int64_t column) {
    if (escapes_used_ == block_.escapes.size()) refuse_damaged_stream();
    const Table& chosen = *plane_.tables[contexts_[column]];
    const int32_t beyond = block_.escapes[escapes_used_++];
    halves_[column] = beyond + (beyond > 0 ? chosen.highest : chosen.lowest);
  }

  CHMC_INLINE void append_raw_bits(int64_t column) {
    const int32_t bits = raw_bits(static_cast<int32_t>(contexts_[column] / 2));
    uint32_t window = 0;
    std::memcpy(&window, &raw_words_[raw_bits_used_ / kWordBits], sizeof(window));
    halves_[column] = (halves_[column] << bits) | ((window >> (raw_bits_used_ % kWordBits)) & ((1U << bits) - 1));
    raw_bits_used_ += bits;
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
  const int32_t* column_levels_;
  std::vector<uint16_t> words_;
  std::vector<uint16_t> raw_words_;
  size_t words_used_;
  size_t raw_bits_used_ = 0;
  size_t escapes_used_ = 0;
  alignas(64) std::array<uint32_t, kLanes> states_{};
  alignas(64) std::array<uint32_t, kLanes> ranges_{};  // each a Table::Range
  // By column. A half is a code without its parity; it is unsigned, so that in a damaged stream it only wraps.
  alignas(64) std::array<uint32_t, kBlockSide> trellis_{};
  alignas(64) std::array<uint32_t, kBlockSide> contexts_{};
  alignas(64) std::array<uint32_t, kBlockSide> halves_{};
};

CHMC_VECTORISED void decode_block(const StoredPlane& plane, const StoredBlock& block, float* matrix) {
  BlockDecoder(plane, block).decode(matrix);
}

Tensor decode_plane(const StoredPlane& plane) {
  Tensor matrix = at::empty({plane.layout.rows.size(), plane.layout.columns.size()}, at::kFloat);
  auto* values = matrix.data_ptr<float>();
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
