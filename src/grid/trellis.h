#pragma once
// Trellis-coded quantization (Marcellin and Fischer, 1990): a sequence of reals is rounded to a sequence of integers
// in which the parity of each follows from those before it. That takes one bit less than free integers would, for
// about 1.3 dB less error than rounding to even integers, which costs the same.

#include <cstdint>
#include <span>

#include "base/simd.h"

namespace chmc::trellis {

// Ungerboeck's one-dimensional code of 256 states: the parity checks on bits 0 and 1 of the integers.
constexpr int kStateBits = 8;
constexpr uint32_t kLowCheck = 0515;
constexpr uint32_t kHighCheck = 0362;

/// A decoder's state after `code`. It starts at 0, and its lowest bit is the parity of the next code.
CHMC_INLINE uint32_t next_state(uint32_t state, uint32_t code) {
  return (state ^ (-(code & 1) & kLowCheck) ^ (-((code >> 1) & 1) & kHighCheck)) >> 1;
}

/// Where a search left off, so that the next can continue the sequence. 0 at the start.
using Path = uint16_t;

/// The largest size of a target.
constexpr float kMaxTarget = 0x1p23F;

/// The sequence of codes nearest to `targets` in squared error, by the Viterbi algorithm.
Path search(std::span<const float> targets, Path start, std::span<int32_t> codes);

}  // namespace chmc::trellis
