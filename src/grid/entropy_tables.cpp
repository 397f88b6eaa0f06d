#include "grid/entropy_tables.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <numeric>

namespace chmc::entropy {
namespace {

constexpr int kFractionBits = 26;

/// The density at `code`, relative to that at the smallest code of its parity, in fixed point.
uint64_t density(TableChoice choice, int64_t code) {
  constexpr std::array<uint64_t, 4> kQuarterOctaves{256, 304, 362, 431};
  const uint64_t knee = kQuarterOctaves[choice.width % 4] << ((choice.width / 4) + choice.shape + 1);
  uint64_t value = ((knee + ((code & 1) << 14)) << kFractionBits) / (knee + ((code * code) << 14));
  for (int squaring = 0; squaring < choice.shape; ++squaring) value = (value * value) >> kFractionBits;
  return value;
}

/// Adds or takes single slots, from the middle outward, until there are kSlots.
void balance(Table& table) {
  int64_t spare = kSlots;
  for (const Table::Range& range : table.ranges) spare -= range.count;
  for (int turn = 0; spare != 0; turn = (turn + 1) % kEscapeSymbol) {
    uint16_t& count = table.ranges[kZeroSymbol + (turn % 2 == 0 ? turn / 2 : -(turn + 1) / 2)].count;
    if (count < 2) continue;
    const int change = spare > 0 ? 1 : -1;
    count = static_cast<uint16_t>(count + change);
    spare -= change;
  }
}

std::unique_ptr<const Table> build(TableChoice choice, int parity) {
  std::array<uint64_t, kEscapeSymbol> densities{};
  for (int symbol = 0; symbol < kEscapeSymbol - parity; ++symbol) {
    densities[symbol] = density(choice, (2 * (symbol - kZeroSymbol)) + parity);
  }
  const uint64_t total = std::reduce(densities.begin(), densities.end());
  const auto share = [total](uint64_t part) {
    return static_cast<uint16_t>(std::max<uint64_t>(1, ((part * kSlots) + (total / 2)) / total));
  };
  auto table = std::make_unique<Table>();
  uint64_t tails = 0;
  for (int symbol = 0; symbol < kEscapeSymbol; ++symbol) {
    if (3 * densities[symbol] * kSlots < total) {
      tails += densities[symbol];
      continue;
    }
    table->ranges[symbol].count = share(densities[symbol]);
    table->lowest = std::min(table->lowest, symbol - kZeroSymbol);
    table->highest = std::max(table->highest, symbol - kZeroSymbol);
  }
  table->ranges[kEscapeSymbol].count = share(tails);
  balance(*table);
  uint16_t start = 0;
  for (int symbol = 0; symbol <= kEscapeSymbol; ++symbol) {
    Table::Range& range = table->ranges[symbol];
    range.start = start;
    std::fill_n(table->symbols.begin() + start, range.count, static_cast<uint8_t>(symbol));
    start += range.count;
  }
  return table;
}

}  // namespace

const Table& table(TableChoice choice, int parity) {
  struct Cached {
    std::once_flag built;
    std::unique_ptr<const Table> table;
  };
  static std::array<std::array<std::array<Cached, 2>, kTableShapes>, kTableWidths> cache;
  Cached& cached = cache.at(choice.width).at(choice.shape).at(parity);
  std::call_once(cached.built, [&] { cached.table = build(choice, parity); });
  return *cached.table;
}

}  // namespace chmc::entropy
