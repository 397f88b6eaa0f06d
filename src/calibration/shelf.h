#pragma once

#include <map>
#include <string>

#include "base/files.h"
#include "format/safetensors.h"

namespace chmc {

/// Holds tensors between passes: in memory up to an allowance, and in files beyond it.
class Shelf {
 public:
  Shelf(const fs::path& parent, int64_t memory_bytes, at::Device device)
      : folder_(parent), memory_left_(memory_bytes), device_(device) {}

  /// Replaces what is under that name.
  void put(const std::string& name, const Tensor& tensor);
  /// On the shelf's device. It must not be changed in place.
  Tensor get(const std::string& name) const;
  Tensor take(const std::string& name);

 private:
  void remove(const std::string& name);

  TemporaryFolder folder_;
  int64_t memory_left_;
  at::Device device_;
  TensorMap in_memory_;
};

}  // namespace chmc
