#include "calibration/gradients.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/random.h"
#include "format/open.h"
#include "support/logits.h"
#include "support/tiny_model.h"

namespace chmc {
namespace {

TEST(Gradients, PredictTheKlOfASmallErrorInEachMatrix) {
  const TemporaryFolder folder;
  test::write_tiny_model(folder / "model", test::tiny_config("llama"), at::kFloat);
  const Model model = open_model((folder / "model").string());
  Random random(1);
  const Tensor tokens = (random.uniform({64, 32}) * model.architecture.vocabulary).to(at::kLong);
  const Tensor original = test::all_logits(model, tokens).to(at::kDouble).log_softmax(2);

  int matrices = 0;
  measure_gradients(model, tokens, {.whole = true}, folder.path(), [&](const SharedEvidence& evidence) {
    for (size_t index = 0; index < evidence.matrices.size(); ++index, ++matrices) {
      const TensorSpec& matrix = evidence.matrices[index];
      const Tensor error = random.normal(matrix.shape) * 0.03 * evidence.weights[index].std();
      const Tensor& gradients = evidence.gradients[index];
      const Tensor rows = gradients.dim() == 2 ? gradients : gradients.diag();
      const double predicted = to_number((rows.mm(error).mm(evidence.input.covariance) * error).sum()) / 2;

      Model changed = model;
      changed.read = [&](const TensorSpec& spec) {
        return spec.name == matrix.name ? model.read(spec) + error : model.read(spec);
      };
      const Tensor logs = test::all_logits(changed, tokens).to(at::kDouble).log_softmax(2);
      const double measured = to_number((original.exp() * (original - logs)).sum(2).mean());
      // The prediction takes tokens as independent, but attention adds up what their values' errors have in common.
      const double factor = matrix.role == Role::kValue ? 3 : 1.5;
      EXPECT_NEAR(std::log(predicted / measured), 0, std::log(factor)) << matrix.name;
    }
  });
  EXPECT_EQ(matrices, 14);
}

}  // namespace
}  // namespace chmc
