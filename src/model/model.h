#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/tensor.h"
#include "model/architecture.h"
#include "text/side_files.h"

namespace chmc {

/// A model in any format, with its weights still on disk.
struct Model {
  std::string name;  // the Hugging Face id, or the last part of the path: fit to publish
  Json config;       // of the dense text model, without quantization_config
  Architecture architecture;
  SideFiles side_files;
  at::ScalarType float_type = at::kFloat;    // of the original weights: kBFloat16, kHalf or kFloat
  bool quantized = false;                    // some weights are stored rounded
  std::vector<std::filesystem::path> files;  // those that hold the weights

  /// A tensor of architecture.tensors(), on the CPU, in the spec's shape: in its stored float type, or decoded to
  /// fp32. Safe to call from several threads.
  std::function<Tensor(const TensorSpec&)> read;
};

}  // namespace chmc
