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

  Model reference = open_model(options.reference);
  check_same_vocabulary(model, reference);
  int64_t& limit = reference.architecture.max_positions;
  limit = std::min(limit, model.architecture.max_positions);
  return score(model, &reference, text_windows(reference, options.text), device);
}

}  // namespace chmc
