#include "base/product.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <limits>

#include "base/random.h"

namespace chmc {
namespace {

class FixedPointProduct : public testing::Test {
 protected:
  void SetUp() override {
    allowed_before_ = allow_fixed_point(true);
    if (!uses_fixed_point(at::kCPU)) GTEST_SKIP() << "this processor multiplies in fp32";
  }
  void TearDown() override { allow_fixed_point(allowed_before_); }

 private:
  bool allowed_before_ = false;
};

/// Against fp64. Half a step in each of 256 codes of length 46,300, on both sides, is 3.5e-4 of the rows' lengths.
bool is_product(const Tensor& result, const Tensor& left, const Tensor& right) {
  const Tensor wide_left = left.to(at::kDouble);
  const Tensor wide_right = right.to(at::kDouble);
  const Tensor bound = 3.5e-4 * wide_left.norm(2, 1).outer(wide_right.norm(2, 1));
  return ((result - wide_left.mm(wide_right.t())).abs() <= bound).all().item<bool>();
}

RC_GTEST_FIXTURE_PROP(FixedPointProduct, IsCloseForAnyShapeAndMagnitude, (uint8_t seed)) {
  if (!uses_fixed_point(at::kCPU)) return;
  Random random(seed);
  const int64_t depth = *rc::gen::resize(100, rc::gen::inRange(1, 700));
  const auto matrix = [&] {
    const int64_t rows = *rc::gen::resize(100, rc::gen::inRange(1, 50));
    return random.normal({rows, depth}).pow(3) * (random.normal({rows, 1}) * 8).exp();
  };
  const Tensor left = matrix();
  const Tensor right = matrix();
  RC_ASSERT(is_product(multiply(left, FixedPoint(right)), left, right));

  const Tensor cross = at::zeros({left.size(0), right.size(0)});
  add_cross_product(cross, left.t().contiguous(), right.t().contiguous());
  RC_ASSERT(is_product(cross, left, right));

  const Tensor gram = at::zeros({left.size(0), left.size(0)});
  add_gram_product(gram, left.t().contiguous());
  RC_ASSERT(is_product(gram.triu() + gram.triu(1).t(), left, left));
}

TEST_F(FixedPointProduct, DoesNotOverflowOnEqualRows) {
  const Tensor rows = at::cat({at::ones({1, 512}), -at::ones({1, 512}), at::eye(512).slice(0, 0, 2).sum(0, true)});
  EXPECT_TRUE(is_product(multiply(rows, FixedPoint(rows)), rows, rows));
}

TEST_F(FixedPointProduct, PassesOnWhatIsNotFinite) {
  for (const float bad : {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
    for (const float others : {0.0F, 1.0F}) {
      const Tensor rows = at::full({2, 40}, others);
      rows[1][7] = bad;
      for (const Tensor& layout : {rows, rows.t().contiguous().t()}) {
        const Tensor finite = multiply(layout, FixedPoint(at::ones({1, 40}))).isfinite().flatten();
        EXPECT_TRUE(finite[0].item<bool>());
        EXPECT_FALSE(finite[1].item<bool>());
      }
    }
  }
}

}  // namespace
}  // namespace chmc
