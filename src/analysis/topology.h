#pragma once

#include "analysis/persistence.h"
#include "base/json.h"
#include "base/tensor.h"

namespace chmc {

/// Of the graph that joins each point of [points, width] to its 32 nearest: epsilon, the median distance to the
/// nearest; the Betti numbers b0 and b1 at that scale; and h0 and h1, each the 64 longest finite intervals.
Json measure_topology(const Tensor& points);

/// The exact Wasserstein-1 distance, in the maximum norm, between two diagrams of finite intervals.
double wasserstein(const Diagram& first, const Diagram& second);

}  // namespace chmc
