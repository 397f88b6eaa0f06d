#include "grid/grid.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cmath>

#include "base/random.h"
#include "base/runtime.h"
#include "grid/bit_packing.h"
#include "grid/lloyd_max.h"
#include "grid/rotation.h"
#include "solver/sweep.h"
#include "support/errors.h"

namespace chmc {
namespace {

Encoded nearest(const Tensor& weights, const Grid& grid) { return round_to_nearest(weights, grid).encoded; }

struct GridCase {
  const char* name;
  double code_bits;
};

class EveryGrid : public testing::TestWithParam<GridCase> {
 protected:
  GridPtr grid_ = find_grid(GetParam().name, at::kBFloat16);
  Tensor weights_ = Random(1).normal({144, 512});
};

TEST_P(EveryGrid, HasItsExactSizeAndAnErrorThatSuitsIt) {
  const Encoded encoded = nearest(weights_, *grid_);
  EXPECT_EQ(encoded.bytes(), grid_->bytes(144, 512));
  const double error = to_number((weights_ - decode(encoded)).square().mean());
  const double bits = 8.0 * static_cast<double>(encoded.bytes()) / static_cast<double>(weights_.numel());
  EXPECT_GT(error, std::pow(4, -bits)) << "beyond Shannon's bound";
  EXPECT_LT(error, 4.5 * std::pow(4, -GetParam().code_bits));
}

TEST_P(EveryGrid, KeepsZerosAndStaysFiniteAtAnyMagnitude) {
  EXPECT_EQ(to_number(decode(nearest(at::zeros_like(weights_), *grid_)).abs().max()), 0);
  for (const double magnitude : {1e-40, 1e-30, 1e-20, 1e-10, 1e-5, 1e3}) {
    const Tensor weights = weights_.slice(0, 0, 8) * magnitude;
    EXPECT_LE(to_number((weights - decode(nearest(weights, *grid_))).abs().max()), 5 * magnitude) << magnitude;
  }
}

TEST_P(EveryGrid, RoundsAlikeOnCuda) {
  const at::Device device = start_runtime({});
  if (!device.is_cuda()) GTEST_SKIP() << "no CUDA device";
  const Tensor on_cpu = decode(nearest(weights_, *grid_));
  EXPECT_GT(to_number((decode(nearest(weights_.to(device), *grid_)) == on_cpu).to(at::kFloat).mean()), 0.98);
}

INSTANTIATE_TEST_SUITE_P(Grids, EveryGrid,
                         testing::Values(GridCase{"int2-g32", 2}, GridCase{"int3-g64", 3}, GridCase{"int4-g128", 4},
                                         GridCase{"int4-g256", 4}, GridCase{"int4-row", 4}, GridCase{"int8-g32", 8},
                                         GridCase{"int4-g64-zp", 4}, GridCase{"int3-row-zp", 3},
                                         GridCase{"ragged4-g96", 4}, GridCase{"column4-g128", 4},
                                         GridCase{"lloyd4-g128", 4}, GridCase{"Q4_0", 4}, GridCase{"Q5_1", 5},
                                         GridCase{"IQ4_NL", 4}, GridCase{"IQ4_XS", 4}, GridCase{"Q2_K", 2},
                                         GridCase{"Q3_K", 3}, GridCase{"Q4_K", 4}, GridCase{"Q6_K", 6}),
                         [](const auto& each) {
                           std::string name = each.param.name;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

TEST(Grid, IsFoundInAnyCaseOrRefusedWithTheNearest) {
  EXPECT_EQ(find_grid("q4_k")->name(), "Q4_K");
  EXPECT_THAT([] { find_grid("int4-h64"); }, test::refuses("did you mean 'int4-g64'"));
  EXPECT_THAT([] { find_grid("int9-g64"); }, test::refuses("from 2 to 8"));
}

RC_GTEST_PROP(IntGrid, HasOnlyPositiveScalesUnlessSignedOnesAreAllowed, (uint8_t seed)) {
  const auto name = *rc::gen::element<std::string>("int4-g32", "int4-row", "int8-g64", "int4-g32-zp", "int2-g64-zp");
  const at::ScalarType type = seed % 2 == 0 ? at::kHalf : at::kBFloat16;
  // Rows of one sign, of zeros, and too faint for a scale.
  const Tensor weights = (Random(seed).normal({5, 64}) + at::tensor({0.0F, 9.0F, -9.0F, 0.0F, 0.0F}).unsqueeze(1)) *
                         at::tensor({1.0F, 1.0F, 1.0F, 0.0F, 1e-30F}).unsqueeze(1);
  const Encoded encoded = nearest(weights, *find_grid(name, type, {.signed_scales = false}));
  RC_ASSERT(to_number(encoded.parts.at("scale").min()) > 0);
  RC_ASSERT(to_number((decode(encoded) - weights).norm() / weights.norm()) < 0.2);
  RC_ASSERT(to_number(decode(encoded).slice(0, 3).abs().max()) < 1e-20);
}

TEST(LloydMax, GivesThePublishedLevels) {
  // Max, "Quantizing for minimum distortion", 1960, table I.
  EXPECT_NEAR(lloyd_max_levels(2)[2], 0.4528, 1e-3);
  EXPECT_NEAR(lloyd_max_levels(2)[3], 1.510, 1e-3);
  EXPECT_NEAR(lloyd_max_levels(4)[8], 0.1284, 1e-3);
  EXPECT_NEAR(lloyd_max_levels(4)[15], 2.733, 1e-3);
}

RC_GTEST_PROP(Rotation, IsOrthogonal, (uint8_t seed)) {
  const int64_t size = *rc::gen::inRange(1, 200);
  const Tensor rotation = seeded_rotation(size, seed);
  RC_ASSERT(rotation.mm(rotation.t()).allclose(at::eye(size), 0, 1e-5));
}

RC_GTEST_PROP(BitPacking, PutsEachCodeAtItsBits, (uint8_t seed)) {
  const int bits = *rc::gen::inRange(1, 9);
  const int64_t columns = *rc::gen::inRange(1, 70);
  const Tensor codes = (Random(seed).uniform({1, columns}) * (1 << bits)).to(at::kByte);
  const Tensor words = pack_bits(codes, bits);
  for (int64_t bit = 0; bit < columns * bits; ++bit) {
    RC_ASSERT(((elements<int32_t>(words)[bit / 32] >> (bit % 32)) & 1) ==
              ((elements<uint8_t>(codes)[bit / bits] >> (bit % bits)) & 1));
  }
  RC_ASSERT(unpack_bits(words, bits, columns).equal(codes));
}

}  // namespace
}  // namespace chmc
