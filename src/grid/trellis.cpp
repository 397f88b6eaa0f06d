#include "grid/trellis.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <vector>

namespace chmc::trellis {
namespace {

// The search numbers the states as a shift register of free bits, newest lowest. States i and i + kHalf both lead to
// 2i and 2i + 1, by two subsets (codes modulo 4) that lie 2 apart, so a step is the same few operations for every i.
constexpr int kStates = 1 << kStateBits;
constexpr int kHalf = kStates / 2;

// Errors depend only on a target modulo 4, which is rounded to one of kPhases.
constexpr int kPhasesPerUnit = 32;
constexpr int kPhases = 4 * kPhasesPerUnit;

// Any state is kStateBits steps from the best one, which bounds how far costs spread and keeps them in 16 bits.
constexpr int kMaxBranchCost = 1024;
constexpr int16_t kUnreachable = (kStateBits * kMaxBranchCost) + 1;
constexpr size_t kStepsPerRebase = 8;

struct alignas(64) Costs : std::array<int16_t, kStates> {};
struct alignas(64) BranchCosts : std::array<int16_t, kHalf> {};
using BranchTable = std::array<BranchCosts, kPhases>;

/// The subset on the branch from state `bits >> 1` to state `bits % kStates`.
constexpr int subset(uint32_t bits) {
  return (std::popcount(bits & kHighCheck) & 1) + (2 * (std::popcount(bits & kLowCheck) & 1));
}

/// [phase][i]: the squared error on the branch from state i to state 2i.
const BranchTable& branch_table() {
  static const BranchTable kTable = [] {
    BranchTable table{};
    for (int phase = 0; phase < kPhases; ++phase) {
      for (int state = 0; state < kHalf; ++state) {
        const int apart = std::abs(phase - (subset(2 * state) * kPhasesPerUnit));
        const double share = std::min(apart, kPhases - apart) / (kPhases / 2.0);
        table[phase][state] = static_cast<int16_t>(std::lround(share * share * kMaxBranchCost));
      }
    }
    return table;
  }();
  return kTable;
}

CHMC_INLINE int32_t in_phases(float target) { return static_cast<int32_t>(std::rint(target * kPhasesPerUnit)); }

CHMC_INLINE int16_t add(int16_t cost, int16_t branch) { return static_cast<int16_t>(cost + branch); }

CHMC_INLINE void step(const int16_t* __restrict before, const int16_t* __restrict straight,
                      const int16_t* __restrict crossed, int16_t* __restrict after) {
  for (size_t state = 0; state < kHalf; ++state) {
    const int16_t low = before[state];
    const int16_t high = before[state + kHalf];
    after[2 * state] = std::min(add(low, straight[state]), add(high, crossed[state]));
    after[(2 * state) + 1] = std::min(add(low, crossed[state]), add(high, straight[state]));
  }
}

/// Fills costs[1...] from costs[0]. No decisions are kept: the way back redoes the one that it needs at each step.
CHMC_VECTORISED void forward(std::span<const float> targets, const BranchTable& table, Costs* costs) {
  for (size_t index = 0; index < targets.size(); ++index) {
    const int32_t phase = in_phases(targets[index]) & (kPhases - 1);
    Costs& after = costs[index + 1];
    step(costs[index].data(), table[phase].data(), table[phase ^ (kPhases / 2)].data(), after.data());
    if (index % kStepsPerRebase == kStepsPerRebase - 1) {
      const int16_t base = after[0];
      for (int16_t& cost : after) cost = static_cast<int16_t>(cost - base);
    }
  }
}

CHMC_VECTORISED void backward(std::span<const float> targets, const BranchTable& table, const Costs* costs,
                              uint32_t state, std::span<int32_t> codes) {
  for (size_t index = targets.size(); index-- > 0;) {
    const int32_t position = in_phases(targets[index]);
    const uint32_t phase = (position & (kPhases - 1)) ^ ((state & 1) * (kPhases / 2));
    const uint32_t low = state >> 1;
    const bool from_high =
        costs[index][low + kHalf] + table[phase ^ (kPhases / 2)][low] < costs[index][low] + table[phase][low];
    const uint32_t bits = state + (static_cast<uint32_t>(from_high) * kStates);
    const int32_t wanted = subset(bits);
    codes[index] = (((position + ((2 - wanted) * kPhasesPerUnit)) & -kPhases) / kPhasesPerUnit) + wanted;
    state = bits >> 1;
  }
}

}  // namespace

Path search(std::span<const float> targets, Path start, std::span<int32_t> codes) {
  thread_local std::vector<Costs> costs;
  costs.resize(std::max(costs.size(), targets.size() + 1));
  costs[0].fill(kUnreachable);
  costs[0][start] = 0;
  forward(targets, branch_table(), costs.data());
  const Costs& last = costs[targets.size()];
  const auto end = static_cast<Path>(std::ranges::min_element(last) - last.begin());
  backward(targets, branch_table(), costs.data(), end, codes);
  return end;
}

}  // namespace chmc::trellis
