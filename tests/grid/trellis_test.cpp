#include "grid/trellis.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

namespace chmc::test {
namespace {

std::vector<float> uniform_targets(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-40, 40);
  std::vector<float> targets(count);
  for (float& target : targets) target = uniform(random);
  return targets;
}

double squared_error(const std::vector<float>& targets, const std::vector<int32_t>& codes) {
  double sum = 0;
  for (size_t index = 0; index < codes.size(); ++index) sum += std::pow(double{targets[index]} - codes[index], 2);
  return sum;
}

bool decoder_follows(const std::vector<int32_t>& codes) {
  uint32_t state = 0;
  for (const int32_t code : codes) {
    if ((state & 1) != (code & 1)) return false;
    state = trellis::next_state(state, code);
  }
  return true;
}

/// Tries both of the nearest codes that the decoder's state allows, at every place.
double least_error(std::span<const float> targets, uint32_t state) {
  if (targets.empty()) return 0;
  const auto parity = static_cast<int32_t>(state & 1);
  const int32_t below = (2 * static_cast<int32_t>(std::floor((double{targets[0]} - parity) / 2))) + parity;
  const auto through = [&](int32_t code) {
    return std::pow(double{targets[0]} - code, 2) + least_error(targets.subspan(1), trellis::next_state(state, code));
  };
  return std::min(through(below), through(below + 2));
}

TEST(Trellis, FindsWhatBruteForceFinds) {
  for (uint32_t seed = 0; seed < 28; ++seed) {
    std::vector<float> targets = uniform_targets(1 + (seed / 2), seed);
    // On sixteenths, the search's integer costs are exact.
    for (float& target : targets) target = std::round(target * 16) / 16;
    std::vector<int32_t> codes(targets.size());
    trellis::search(targets, 0, codes);
    EXPECT_TRUE(decoder_follows(codes));
    EXPECT_DOUBLE_EQ(squared_error(targets, codes), least_error(targets, 0)) << seed;
  }
}

TEST(Trellis, HasThePublishedGainOverScalarRounding) {
  const std::vector<float> targets = uniform_targets(40'000, 1);
  std::vector<int32_t> codes(targets.size());
  trellis::search(targets, 0, codes);
  EXPECT_TRUE(decoder_follows(codes));
  const double scalar_error = 4.0 / 12;  // of even integers
  EXPECT_NEAR(10 * std::log10(scalar_error * 40'000 / squared_error(targets, codes)), 1.33, 0.03);
}

TEST(Trellis, CostsDoNotOverflowOnAnyConstantTarget) {
  for (int eighth = 0; eighth < 32; ++eighth) {
    const std::vector<float> targets(1024, static_cast<float>(eighth) / 8);
    std::vector<int32_t> codes(targets.size());
    trellis::search(targets, 0, codes);
    EXPECT_TRUE(decoder_follows(codes));
    EXPECT_LE(squared_error(targets, codes) / 1024, 1) << eighth;
  }
}

RC_GTEST_PROP(Trellis, ContinuesFromWhereItLeftOff, (uint32_t seed)) {
  const auto count = *rc::gen::inRange<size_t>(0, 200);
  const auto cut = *rc::gen::inRange<size_t>(0, count + 1);
  const std::vector<float> targets = uniform_targets(count, seed);
  std::vector<int32_t> codes(count);
  const trellis::Path path = trellis::search(std::span(targets).first(cut), 0, codes);
  trellis::search(std::span(targets).subspan(cut), path, std::span(codes).subspan(cut));
  RC_ASSERT(decoder_follows(codes));
  for (size_t index = 0; index < count; ++index) RC_ASSERT(std::abs(double{targets[index]} - codes[index]) < 2.02);
}

}  // namespace
}  // namespace chmc::test
