#include "format/folder_shards.h"

#include <fmt/ranges.h>

#include "base/check.h"
#include "base/json.h"
#include "format/folder_layout.h"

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

}  // namespace

FolderShards::FolderShards(const fs::path& folder) : folder_(folder) {
  if (fs::exists(folder / kWeightsFile)) {
    add_file(kWeightsFile);
  } else if (fs::exists(folder / kIndexFile)) {
    add_indexed_shards();
  } else {
    refuse_without_weights(folder);
  }
}

std::shared_ptr<const SafetensorsReader> FolderShards::add_file(const std::string& name) {
  files_.push_back(folder_ / name);
  auto file = std::make_shared<const SafetensorsReader>(files_.back());
  for (const auto& [tensor, entry] : file->entries()) owners_.emplace(tensor, file);
  return file;
}

// As in transformers, all that a named shard holds is read, so a stale entry does no harm. The entries only decide
// between two shards that hold the same name.
void FolderShards::add_indexed_shards() {
  const std::string path = (folder_ / kIndexFile).string();
  const Json index = parse_json(read_file(path), path);
  if (!index.contains("weight_map") || !index["weight_map"].is_object()) refuse("{} has no weight_map object", path);
  std::map<std::string, std::shared_ptr<const SafetensorsReader>> shards;
  for (const auto& [name, place] : index["weight_map"].get_ref<const Json::object_t&>()) {
    if (!place.is_string() || !stays_inside(place.get<std::string>())) {
      refuse("{} puts tensor {} in {:.80}, which is not a file inside the folder", path, name, place.dump());
    }
    const auto file = place.get<std::string>();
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
  if (!has(name)) refuse("{} has no tensor {}", folder_.string(), name);
  return *owners_.at(name);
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
