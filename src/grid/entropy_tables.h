#pragma once
// The probability tables of the entropy code: a family of Student's t distributions, built from integers alone.

#include <array>
#include <cstdint>

namespace chmc::entropy {

constexpr int kSlotBits = 12;
constexpr uint32_t kSlots = 1U << kSlotBits;

/// Symbol kZeroSymbol + k stands for the code 2k + parity.
constexpr int kZeroSymbol = 127;
/// Stands for any k beyond the table's own.
constexpr int kEscapeSymbol = 255;

constexpr int kTableWidths = 80;
constexpr int kTableShapes = 8;

struct TableChoice {
  int width = 0;  // the codes' scale is 2^((width - 24) / 8)
  int shape = 0;  // 2^(shape + 1) - 1 degrees of freedom
};

struct Table {
  struct Range {
    uint16_t start = 0;
    uint16_t count = 0;
  };

  std::array<uint8_t, kSlots> symbols{};          // by slot
  std::array<Range, kEscapeSymbol + 1> ranges{};  // the slots of each symbol
  int32_t lowest = 0;                             // the least and the greatest k that have a symbol
  int32_t highest = 0;
};

/// Built on first use, and kept.
const Table& table(TableChoice choice, int parity);

}  // namespace chmc::entropy
