#pragma once

#include "pipeline/job.h"

namespace chmc {

/// From the model's shapes and the calibration plan. Refuses a job that cannot fit into the memory allowed.
Needs estimate_needs(const Job& job);

/// What this device reaches in a job's operations each second, from a short trial.
double operations_per_second(at::Device device);

}  // namespace chmc
