#pragma once

#include "base/product.h"
#include "model/forward.h"

namespace chmc::test {

/// [sequences, length, vocabulary], all at once and in plain fp32.
inline Tensor all_logits(const Model& model, const Tensor& tokens) {
  const bool allowed = allow_fixed_point(false);
  const Head head(model, {.precision = Precision::kStored});
  Tensor logits = head.logits(head.norm(run_decoder(model, {tokens}, at::kCPU)[0]));
  allow_fixed_point(allowed);
  return logits;
}

}  // namespace chmc::test
