#include "format/folder_shards.h"

#include <fmt/ranges.h>

#include <set>

#include "base/check.h"
#include "format/folder_layout.h"
#include "format/zero_tail.h"
#include "hub/hub.h"

namespace chmc {
namespace {

[[noreturn]] void refuse_without_weights(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if ((name.starts_with("pytorch_model") && name.ends_with(".bin")) || name.ends_with(".pth")) {
      refuse(
          "{} has only pickled weights ({}), which can run code when read; load the model in transformers and "
          "write it with save_pretrained() to get safetensors",
          folder.string(), name);
    }
  }
  refuse("{} has no weights: neither {} nor {}", folder.string(), kWeightsFile, kIndexFile);
}

std::vector<TensorExtent> extents_of(const SafetensorsReader& file) {
  std::vector<TensorExtent> extents;
  for (const auto& [name, entry] : file.entries()) {
    // The shape of a type that we do not read is unchecked.
    double rows = 1;
    for (size_t axis = 0; axis + 1 < entry.shape.size(); ++axis) rows *= static_cast<double>(entry.shape[axis]);
    extents.push_back({.name = name,
                       .offset = entry.offset,
                       .bytes = entry.bytes,
                       .rows = rows >= 1 && rows < 0x1p62 ? static_cast<int64_t>(rows) : 1});
  }
  return extents;
}

}  // namespace

FolderShards::FolderShards(const fs::path& folder) : folder_(folder) {
  const bool has_index = fs::exists(folder / kIndexFile);
  const StringMap places = has_index ? read_weight_map(folder / kIndexFile) : StringMap();
  std::set<std::string> indexed;
  for (const auto& [tensor, file] : places) indexed.insert(file);
  if (fs::exists(folder / kWeightsFile) && !indexed.contains(kWeightsFile)) {
    std::set<std::string> present;
    for (const fs::path& file : fs::directory_iterator(folder)) present.insert(file.filename().string());
    check_one_set_of_weights(folder.string(), present, indexed);
    add_file(kWeightsFile);
  } else if (has_index) {
    add_indexed_shards(places);
  } else {
    refuse_without_weights(folder);
  }
}

std::shared_ptr<const SafetensorsReader> FolderShards::add_file(const std::string& name) {
  files_.push_back(folder_ / name);
  auto file = std::make_shared<const SafetensorsReader>(files_.back());
  check_no_zero_tail(file->file(), extents_of(*file));
  for (const auto& [tensor, entry] : file->entries()) owners_.emplace(tensor, file);
  return file;
}

// As in transformers, all that a named shard holds is read, so a stale entry does no harm. The entries only decide
// between two shards that hold the same name.
void FolderShards::add_indexed_shards(const StringMap& places) {
  std::map<std::string, std::shared_ptr<const SafetensorsReader>> shards;
  for (const auto& [name, file] : places) {
    auto& shard = shards[file];
    if (!shard) shard = add_file(file);
    if (shard->entries().contains(name)) owners_[name] = shard;
  }
}

std::vector<std::string> FolderShards::names() const {
  std::vector<std::string> names;
  names.reserve(owners_.size());
  for (const auto& [name, owner] : owners_) names.push_back(name);
  return names;
}

const SafetensorsReader& FolderShards::owner(const std::string& name) const {
  if (has(name)) return *owners_.at(name);
  for (const auto& [other, file] : owners_) {
    if (other.find(".lora_") != std::string::npos) {
      refuse("{} was saved with its adapter unmerged, as in {}; call PEFT's merge_and_unload(), and save that",
             folder_.string(), other);
    }
    if (other.ends_with("." + name)) {
      refuse("{} has no tensor {}, only {}; save the model itself, not what DDP, FSDP or torch.compile wrapped it in",
             folder_.string(), name, other);
    }
  }
  refuse("{} has no tensor {}", folder_.string(), name);
}

Tensor FolderShards::read_floats(const std::string& name, int64_t first, const std::vector<int64_t>& shape) const {
  Tensor values = at::empty(shape, float_type(name));
  owner(name).file().read(entry(name).offset + (first * values.element_size()), static_cast<int64_t>(values.nbytes()),
                          values.data_ptr());
  return values;
}

void FolderShards::check_shape(const std::string& name, const std::vector<int64_t>& shape) const {
  if (entry(name).shape != shape) {
    refuse("{}: tensor {} has the shape {}, but config.json implies {}", folder_.string(), name, entry(name).shape,
           shape);
  }
}

at::ScalarType FolderShards::float_type(const std::string& name) const {
  const std::string& type = entry(name).type;
  if (type == "BF16") return at::kBFloat16;
  if (type == "F16") return at::kHalf;
  if (type == "F32") return at::kFloat;
  refuse("{}: tensor {} has the type {}, not BF16, F16 or F32", folder_.string(), name, type);
}

}  // namespace chmc
