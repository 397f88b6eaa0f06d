#pragma once
// Reads the "pack-quantized" layout of compressed-tensors.

#include <string>
#include <vector>

#include "base/json.h"
#include "format/folder_layout.h"
#include "format/folder_shards.h"
#include "model/architecture.h"

namespace chmc {

/// The schemes in a model's config: none for a dense model. Refuses any other kind of quantization.
std::vector<PackedScheme> read_packed_schemes(const Json& config);

/// A packed layer whose tensors have been checked against one of the schemes.
class PackedLayer {
 public:
  /// `module` is the layer's name in the files.
  PackedLayer(const FolderShards& shards, std::string module, const TensorSpec& spec,
              const std::vector<PackedScheme>& schemes);

  const std::string& module() const { return module_; }
  /// [rows, columns] fp32.
  Tensor read(const FolderShards& shards) const;

 private:
  bool fits(const FolderShards& shards, const PackedScheme& scheme) const;
  Tensor group_of_each_column(const FolderShards& shards, int64_t groups) const;

  std::string module_;
  int64_t rows_;
  int64_t columns_;
  PackedScheme scheme_;
};

}  // namespace chmc
