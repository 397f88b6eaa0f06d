#pragma once

#include <vector>

#include "pipeline/job.h"
#include "pipeline/tensor_store.h"

namespace chmc {

struct PassInputs {
  const Job& job;
  const Plan& plan;
  const Sensitivities* sensitivities;  // null if there are none
  Tensor tokens;                       // [windows, length]
  Tensor held_out;                     // [sequences, length]: other tokens, on which each step is checked
  fs::path run_folder;                 // of the store; an earlier run's progress in it is taken up
  fs::path scratch;
  fs::path covariances;  // where they are kept for other runs; empty if they are not
};

/// Rounds the whole model into `store`, a sublayer at a time. Returns one layer for each matrix of the plan.
std::vector<Layer> round_model(const PassInputs& inputs, TensorStore& store);

}  // namespace chmc
