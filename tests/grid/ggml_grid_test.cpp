#include "grid/ggml_grid.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "base/random.h"
#include "grid/ggml_blocks.h"
#include "grid/group_layout.h"
#include "solver/sweep.h"
#include "support/errors.h"

namespace chmc {
namespace {

GroupCodes random_codes(const GroupLayout& layout, int64_t rows, int64_t columns, Random& random) {
  const auto integers = [&](int64_t width, int least, int most) {
    return (random.uniform({rows, columns / width}) * (most + 1 - least)).floor() + least;
  };
  const auto halves = [&](int64_t width) {
    return random.normal({rows, columns / width}).to(at::kHalf).to(at::kFloat);
  };
  const bool nested = layout.superblock > 0;
  GroupCodes codes{.codes = integers(1, 0, layout.levels - 1).to(at::kByte)};
  codes.scales = nested ? integers(layout.group, layout.least_multiple, layout.most_multiple) : halves(layout.group);
  if (nested) codes.scale_units = halves(layout.superblock);
  if (layout.offsets) codes.offsets = nested ? integers(layout.group, 0, layout.most_multiple) : halves(layout.group);
  if (layout.offsets && nested) codes.offset_units = halves(layout.superblock);
  return codes;
}

RC_GTEST_PROP(GgmlGrid, LibggmlDecodesWhatIsPacked, (uint64_t seed)) {
  Random random(seed);
  const int64_t rows = *rc::gen::inRange(1, 5);
  const int64_t columns = int64_t{256} * *rc::gen::inRange(1, 4);
  for (const std::string& name : ggml_grid_names()) {
    const auto grid = std::dynamic_pointer_cast<const GroupGrid>(ggml_grid(name, {}));
    const GroupCodes codes = random_codes(grid->layout(), rows, columns, random);
    const Encoded packed = grid->pack(codes);
    RC_LOG() << name << '\n';
    RC_ASSERT(packed.bytes() == grid->bytes(rows, columns).value_or(0));
    RC_ASSERT(grid->decode(packed).equal(group_values(grid->layout(), codes)));
  }
}

class EveryGgmlType : public testing::TestWithParam<std::string> {
 protected:
  Tensor rounded(const Tensor& weights) const {
    const Encoded encoded = round_to_nearest(weights, *grid).encoded;
    EXPECT_TRUE(ggml_validate_row_data(type, encoded.parts.at("blocks").data_ptr(), encoded.bytes()));
    return grid->decode(encoded);
  }

  GridPtr grid = ggml_grid(GetParam(), {});
  ggml_type type = ggml_block_type(GetParam()).id;
};

INSTANTIATE_TEST_SUITE_P(GgmlGrid, EveryGgmlType, testing::ValuesIn(ggml_grid_names()),
                         [](const auto& test) { return test.param; });

TEST_P(EveryGgmlType, RoundsAboutAsWellAsLibggmlOrBetter) {
  const Tensor weights = Random(1).normal({32, 512}) * 0.02;
  const Tensor theirs = at::empty({32, static_cast<int64_t>(ggml_row_size(type, 512))}, at::kByte);
  ggml_quantize_chunk(type, weights.data_ptr<float>(), theirs.data_ptr(), 0, 32, 512, nullptr);
  const double their_error = to_number((decode_ggml_rows(type, theirs, 512) - weights).norm());
  EXPECT_LT(to_number((rounded(weights) - weights).norm()), 1.02 * their_error);
}

TEST_P(EveryGgmlType, KeepsZerosAndSurvivesTinyBlocks) {
  for (const double magnitude : {0.0, 1e-10, 1e-20, 1e-30, 1e-40}) {
    const Tensor weights = Random(2).normal({3, 512});
    weights[0].mul_(magnitude);
    weights[1].slice(0, 32, 64).mul_(magnitude);
    const Tensor values = rounded(weights);
    EXPECT_LE(to_number(values[0].abs().max()), 10 * magnitude) << magnitude;
    EXPECT_LE(to_number(values[1].slice(0, 32, 64).abs().max()), 10 * magnitude) << magnitude;
    EXPECT_LT(to_number((values - weights).norm() / weights.norm()), 0.4) << magnitude;
  }
}

TEST_P(EveryGgmlType, RefusesBlocksThatDoNotFitTheShape) {
  const Encoded cut{.codec = GetParam(), .shape = {2, 256}, .parts = {{"blocks", at::zeros({2, 10}, at::kByte)}}};
  EXPECT_THAT([&] { grid->decode(cut); }, test::refuses("do not fit"));
}

TEST(GgmlGrid, NamesAreTakenInAnyCase) {
  EXPECT_EQ(ggml_grid("q4_k", {})->name(), "Q4_K");
  EXPECT_THAT([] { ggml_grid("IQ4_SX", {}); }, test::refuses("did you mean"));
}

}  // namespace
}  // namespace chmc
