#include "chmc/evaluate.h"

#include <algorithm>

#include "base/runtime.h"
#include "format/open.h"
#include "model/tokens.h"
#include "scoring/score.h"

namespace chmc {

Evaluation evaluate(const EvaluateOptions& options) {
  const at::Device device = start_runtime(options.runtime);
  const Model model = open_model(options.model);
  if (options.reference.empty()) return score(model, nullptr, text_windows(model, options.text), device);

  const Model reference = open_model(options.reference);
  check_same_vocabulary(model, reference);
  Model common = reference;  // The text must suit both.
  common.architecture.max_positions = std::min(reference.architecture.max_positions, model.architecture.max_positions);
  common.architecture.vocabulary = std::min(reference.architecture.vocabulary, model.architecture.vocabulary);
  return score(model, &reference, text_windows(common, options.text), device);
}

}  // namespace chmc
