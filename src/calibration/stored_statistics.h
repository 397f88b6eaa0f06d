#pragma once

#include <string>

#include "format/safetensors.h"
#include "solver/moments.h"

namespace chmc {

/// Puts the statistics among the tensors of a file, under names that start with `prefix`.
void add_statistics(TensorMap& tensors, const std::string& prefix, const InputStatistics& statistics);
InputStatistics read_statistics(const SafetensorsReader& file, const std::string& prefix, at::Device device);

}  // namespace chmc
