#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "format/safetensors.h"

namespace chmc {

/// The tensors of a folder, in one safetensors file or in the shards that its index names.
class FolderShards {
 public:
  /// Refuses a folder without safetensors weights, saying what to do with what it holds instead.
  explicit FolderShards(const fs::path& folder);

  const fs::path& folder() const { return folder_; }
  const std::vector<fs::path>& files() const { return files_; }
  std::vector<std::string> names() const;
  bool has(const std::string& name) const { return owners_.contains(name); }
  /// These refuse a missing tensor.
  const SafetensorsReader::Entry& entry(const std::string& name) const { return owner(name).entries().at(name); }
  Tensor read(const std::string& name) const { return owner(name).read(name); }
  /// A run of a float tensor's elements, from the `first` on.
  Tensor read_floats(const std::string& name, int64_t first, const std::vector<int64_t>& shape) const;
  void check_shape(const std::string& name, const std::vector<int64_t>& shape) const;
  /// Refuses a tensor of any type but bf16, fp16 and fp32.
  at::ScalarType float_type(const std::string& name) const;

 private:
  std::shared_ptr<const SafetensorsReader> add_file(const std::string& name);
  void add_indexed_shards(const StringMap& places);
  const SafetensorsReader& owner(const std::string& name) const;

  fs::path folder_;
  std::vector<fs::path> files_;
  std::map<std::string, std::shared_ptr<const SafetensorsReader>> owners_;
};

}  // namespace chmc
