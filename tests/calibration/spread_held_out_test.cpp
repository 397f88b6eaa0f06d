#include <gtest/gtest.h>

#include "calibration/spread.h"
#include "support/workbench.h"

namespace chmc::test {
namespace {

/// The tiny tokenizer merges no capitals, so each byte is a token.
std::string as_text(const Tensor& tokens) {
  const Tensor bytes = tokens.to(at::kByte);
  return {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()};
}

TEST(HeldOut, IsFromTheTextButFromNoWindowWhileThereIsRoom) {
  const Workbench bench;
  const Model model = open_model(bench.model());
  const std::string text = as_text((Random(0).uniform({4096}) * 26) + 'A');
  for (const int64_t count : {16, 64}) {
    SpreadText spread(count, 64);
    spread.add(text);
    const Tensor windows = spread.windows(model, 1);
    const Tensor held_out = spread.held_out(model, windows, 16, 24);
    ASSERT_EQ(held_out.sizes().vec(), (std::vector<int64_t>{16, 24}));
    for (const Tensor& stretch : held_out.unbind()) {
      EXPECT_NE(text.find(as_text(stretch)), std::string::npos);
      if (count == 16) {
        EXPECT_EQ(as_text(windows).find(as_text(stretch)), std::string::npos);
      }
    }
  }
}

}  // namespace
}  // namespace chmc::test
