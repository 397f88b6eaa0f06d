#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "base/check.h"
#include "base/files.h"
#include "format/compressed_reader.h"
#include "format/folder_layout.h"
#include "format/folder_shards.h"
#include "format/open.h"

namespace chmc {
namespace {

/// Finds the tensors of an architecture in a folder's files, under whichever prefix they were saved.
class FolderWeights {
 public:
  FolderWeights(const fs::path& folder, std::vector<PackedScheme> schemes)
      : shards_(folder), schemes_(std::move(schemes)) {}

  const FolderShards& shards() const { return shards_; }

  /// The name in the files of a module of the text model, if it is there.
  std::optional<std::string> find(const std::string& module) const {
    const std::string within_body = module.substr(module.find('.') + 1);
    for (const std::string& name :
         {module, within_body, "language_model." + module, "model.language_model." + within_body}) {
      if (shards_.has(name + ".weight") || shards_.has(name + kPackedSuffix)) return name;
    }
    return std::nullopt;
  }

  /// Checks a tensor, which is to be read from `module`, and returns the float type of its values or scales.
  at::ScalarType add(const TensorSpec& spec, const std::string& module) {
    const std::string stored = find(module).value_or(module);
    if (spec.shape.size() == 2 && shards_.has(stored + kPackedSuffix)) {
      packed_.emplace(spec.name, PackedLayer(shards_, stored, spec, schemes_));
      packed_modules_.insert(stored);
      return shards_.float_type(stored + kScaleSuffix);
    }
    const std::string name = stored + (spec.is_bias() ? ".bias" : ".weight");
    shards_.check_shape(name, spec.transposed ? std::vector{spec.columns(), spec.rows()} : spec.shape);
    dense_.emplace(spec.name, name);
    return shards_.float_type(name);
  }

  Tensor read(const TensorSpec& spec) const {
    if (const auto packed = packed_.find(spec.name); packed != packed_.end()) return packed->second.read(shards_);
    const Tensor values = shards_.read(dense_.at(spec.name));
    return spec.transposed ? values.t().contiguous() : values;
  }

  bool has_packed_layers() const { return !packed_.empty(); }

  /// The tensors in the files that were not added, old checkpoints' buffers aside.
  std::vector<std::string> left_over() const {
    constexpr std::array kBuffers{".rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias"};
    std::set<std::string> used;
    for (const auto& [name, stored] : dense_) used.insert(stored);
    std::vector<std::string> names = shards_.names();
    std::erase_if(names, [&](const std::string& name) {
      return used.contains(name) || packed_modules_.contains(name.substr(0, name.rfind(".weight_"))) ||
             std::ranges::any_of(kBuffers, [&](const char* buffer) { return name.ends_with(buffer); });
    });
    return names;
  }

 private:
  FolderShards shards_;
  std::vector<PackedScheme> schemes_;
  std::map<std::string, std::string> dense_;  // the name in the files, by the spec's name
  std::map<std::string, PackedLayer> packed_;
  std::set<std::string> packed_modules_;
};

/// A config may tie the head although both matrices are stored. If they differ, transformers uses both.
void untie_if_copies_differ(FolderWeights& weights, Model& model) {
  const TensorSpec embedding = model.architecture.embedding;
  if (model.architecture.head || !weights.find(kHeadModule) || !weights.find(embedding.module())) return;
  const TensorSpec head{.name = std::string(kHeadModule) + ".weight", .shape = embedding.shape};
  weights.add(embedding, embedding.module());
  weights.add(head, kHeadModule);
  const Tensor first = weights.read(embedding);
  const Tensor second = weights.read(head);
  if (first.scalar_type() == second.scalar_type() ? first.equal(second) : first.eq(second).all().item<bool>()) return;
  spdlog::warn("config.json ties the head to the embedding, but the stored copies differ; both are kept");
  model.config["tie_word_embeddings"] = false;
  model.architecture = describe(model.config);
}

void attach_weights(const fs::path& folder, std::vector<PackedScheme> schemes, Model& model) {
  const auto weights = std::make_shared<FolderWeights>(folder, std::move(schemes));
  untie_if_copies_differ(*weights, model);
  std::map<at::ScalarType, int64_t> weights_of_type;
  for (const TensorSpec& spec : model.architecture.tensors()) {
    const bool stored_as_head = spec.role == Role::kEmbedding && !model.architecture.head &&
                                !weights->find(spec.module()) && weights->find(kHeadModule);
    weights_of_type[weights->add(spec, stored_as_head ? kHeadModule : spec.module())] += spec.count();
  }
  if (const auto unused = weights->left_over(); !unused.empty()) {
    spdlog::warn("{} tensors are no part of the text model and are left out, such as {}", unused.size(), unused[0]);
  }
  model.float_type = std::ranges::max_element(weights_of_type, {}, [](const auto& item) { return item.second; })->first;
  model.quantized = weights->has_packed_layers();
  model.files = weights->shards().files();
  model.read = [weights](const TensorSpec& spec) { return weights->read(spec); };
}

SideFiles read_side_files(const fs::path& folder) {
  SideFiles files;
  const auto options = fs::directory_options::follow_directory_symlink | fs::directory_options::skip_permission_denied;
  for (fs::recursive_directory_iterator entry(folder, options), end; entry != end; ++entry) {
    if (entry.depth() > 0) entry.disable_recursion_pending();
    const std::string name = entry->path().lexically_relative(folder).generic_string();
    if (is_side_file(name) && !entry->is_directory()) files.emplace(name, read_file(entry->path()));
  }
  return files;
}

Json read_config(const fs::path& folder) {
  const fs::path path = folder / kConfigFile;
  if (fs::exists(folder / "adapter_config.json")) {
    refuse("{} holds an adapter; merge it into its base model with PEFT's merge_and_unload(), and save that",
           folder.string());
  }
  if (!fs::exists(path)) refuse("{} is not a model's folder: it has no {}", folder.string(), kConfigFile);
  return text_config(parse_json(read_file(path), path.string()));
}

/// The id for a snapshot in the cache (models--ORG--NAME/snapshots/COMMIT), or else the folder's own name.
std::string public_name(const fs::path& folder) {
  const fs::path path = fs::canonical(folder);
  std::string repository = path.parent_path().parent_path().filename().string();
  constexpr std::string_view kPrefix = "models--";
  if (path.parent_path().filename() != "snapshots" || !repository.starts_with(kPrefix)) return path.filename().string();
  repository.erase(0, kPrefix.size());
  const size_t separator = repository.find("--");
  return separator == std::string::npos ? repository : repository.replace(separator, 2, "/");
}

}  // namespace

Model open_folder(const fs::path& folder, ModelParts parts) {
  Model model;
  model.config = read_config(folder);
  model.name = public_name(folder);
  model.architecture = describe(model.config);
  std::vector<PackedScheme> schemes = read_packed_schemes(model.config);
  model.config.erase("quantization_config");
  model.float_type = config_float_type(model.config);
  model.quantized = !schemes.empty();
  if (parts != ModelParts::kConfig) model.side_files = read_side_files(folder);
  if (parts == ModelParts::kEverything) attach_weights(folder, std::move(schemes), model);
  return model;
}

}  // namespace chmc
