#include "format/folder_weights.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "base/check.h"
#include "format/compressed_reader.h"
#include "format/folder_shards.h"
#include "format/running_type.h"

namespace chmc {
namespace {

/// What files may call a part of the text model: the body may be saved alone or within a multimodal model, and
/// transformers 5 has its own name for Mixtral's experts.
std::vector<std::string> spellings(const std::string& name) {
  constexpr std::string_view kMixture = ".block_sparse_moe.";
  std::string renamed = name;
  if (const size_t place = name.find(kMixture); place != std::string::npos) {
    renamed.replace(place, kMixture.size(), ".mlp.");
  }
  std::vector<std::string> names;
  for (const std::string& whole : {name, renamed}) {
    const std::string within_body = whole.substr(whole.find('.') + 1);
    names.insert(names.end(), {whole, within_body, "language_model." + whole, "model.language_model." + within_body});
  }
  return names;
}

std::vector<int64_t> stored_shape(const TensorSpec& spec) {
  return spec.transposed ? std::vector{spec.columns(), spec.rows()} : spec.shape;
}

class FolderWeights {
 public:
  FolderWeights(const fs::path& folder, std::vector<PackedScheme> schemes)
      : shards_(folder), schemes_(std::move(schemes)) {}

  const FolderShards& shards() const { return shards_; }

  /// The name in the files of a module of the text model, if it is there.
  std::optional<std::string> find(const std::string& module) const {
    for (const std::string& name : spellings(module)) {
      if (shards_.has(name + ".weight") || shards_.has(name + kPackedSuffix)) return name;
    }
    return std::nullopt;
  }

  /// Checks a tensor, which is to be read from `module`.
  void add(const TensorSpec& spec, const std::string& module) {
    const std::string stored = find(module).value_or(module);
    claim(spec, stored);
    // A scale beside a dense weight is refused there too: transformers would round that weight as it runs.
    const bool rounded =
        shards_.has(stored + kPackedSuffix) || (!schemes_.empty() && shards_.has(stored + kScaleSuffix));
    if (spec.shape.size() == 2 && rounded) {
      packed_.emplace(spec.name, PackedLayer(shards_, stored, spec, schemes_));
      return;
    }
    add_dense(spec, {.name = stored + (spec.is_bias() ? ".bias" : ".weight")}, stored_shape(spec));
  }

  /// Checks a matrix of an expert, if a block's experts are stacked as transformers 5 holds them in memory:
  /// gate_up_proj is [experts, 2 * width, hidden], gate first, and down_proj is [experts, hidden, width].
  bool add_if_stacked(const TensorSpec& spec, int64_t experts) {
    constexpr std::string_view kExperts = ".experts.";
    const int64_t members = spec.role == Role::kDown ? 1 : 2;
    const std::string parent = spec.name.substr(0, spec.name.find(kExperts) + kExperts.size());
    for (const std::string& name : spellings(parent + (members == 1 ? "down_proj" : "gate_up_proj"))) {
      if (!shards_.has(name)) continue;
      const int64_t before = (spec.expert * members) + (spec.role == Role::kUp ? 1 : 0);
      add_dense(spec, {.name = name, .first = before * spec.count()}, {experts, members * spec.rows(), spec.columns()});
      return true;
    }
    return false;
  }

  Tensor read(const TensorSpec& spec) const {
    if (const auto packed = packed_.find(spec.name); packed != packed_.end()) return packed->second.read(shards_);
    const Place& place = dense_.at(spec.name);
    const Tensor values = shards_.read_floats(place.name, place.first, stored_shape(spec));
    return spec.transposed ? values.t().contiguous() : values;
  }

  bool has_packed_layers() const { return !packed_.empty(); }

  /// The type of most dense weights. Scales have no say, since they may be narrower than their model.
  at::ScalarType float_type() const {
    return std::ranges::max_element(weights_of_type_, {}, [](const auto& item) { return item.second; })->first;
  }

  /// Refuses a tensor that was not added although it lies within the text model, and warns of other tensors.
  void check_left_over(const std::string& family) const {
    const std::vector<std::string> names = left_over();
    for (const std::string& name : names) {
      const auto lies_within = [&](const std::string& prefix) { return name.starts_with(prefix); };
      if (std::ranges::any_of(claimed_, lies_within)) {
        refuse("{}: tensor {} has no place in the {} model that config.json describes", shards_.folder().string(), name,
               family);
      }
    }
    if (names.empty()) return;
    spdlog::warn("{} tensors are no part of the text model and are left out, such as {}", names.size(), names[0]);
  }

 private:
  struct Place {
    std::string name;   // in the files
    int64_t first = 0;  // element
  };

  void add_dense(const TensorSpec& spec, const Place& place, const std::vector<int64_t>& shape) {
    shards_.check_shape(place.name, shape);
    const at::ScalarType type = shards_.float_type(place.name);
    if (dense_.emplace(spec.name, place).second) weights_of_type_[type] += spec.count();
  }

  /// Notes the tensor's whole block, or outside the blocks its module, as a part of the text model.
  void claim(const TensorSpec& spec, const std::string& stored) {
    const std::string number = fmt::format(".{}.", spec.block);
    claimed_.insert(spec.block < 0 ? stored + "." : stored.substr(0, stored.find(number) + number.size()));
  }

  /// The tensors in the files that were not added, aside from buffers that older libraries and trainers save, and that
  /// hold nothing learned.
  std::vector<std::string> left_over() const {
    constexpr std::array kBuffers{".rotary_emb.inv_freq",
                                  ".rotary_emb.original_inv_freq",
                                  ".rotary_emb.cos_cached",
                                  ".rotary_emb.sin_cached",
                                  ".attn.bias",
                                  ".attn.masked_bias",
                                  "._extra_state"};
    std::set<std::string> used;
    for (const auto& [name, place] : dense_) used.insert(place.name);
    for (const auto& [name, layer] : packed_) {
      for (const char* part : {kPackedSuffix, kScaleSuffix, kShapeSuffix, ".weight_zero_point", ".weight_g_idx"}) {
        used.insert(layer.module() + part);
      }
    }
    std::vector<std::string> names = shards_.names();
    std::erase_if(names, [&](const std::string& name) {
      return used.contains(name) ||
             std::ranges::any_of(kBuffers, [&](const char* buffer) { return name.ends_with(buffer); });
    });
    return names;
  }

  FolderShards shards_;
  std::vector<PackedScheme> schemes_;
  std::map<std::string, Place> dense_;  // by the spec's name
  std::map<std::string, PackedLayer> packed_;
  std::map<at::ScalarType, int64_t> weights_of_type_;
  std::set<std::string> claimed_{std::string(kHeadModule) + "."};  // beginnings of names in the files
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

void add_tensors(FolderWeights& weights, const Architecture& architecture) {
  for (const TensorSpec& spec : architecture.tensors()) {
    if (spec.expert >= 0 &&
        weights.add_if_stacked(spec, std::ssize(architecture.sublayers[(2 * spec.block) + 1].outputs))) {
      continue;
    }
    const bool stored_as_head = spec.role == Role::kEmbedding && !architecture.head && !weights.find(spec.module()) &&
                                weights.find(kHeadModule);
    weights.add(spec, stored_as_head ? kHeadModule : spec.module());
  }
}

}  // namespace

void attach_weights(const fs::path& folder, std::vector<PackedScheme> schemes, Model& model) {
  const auto weights = std::make_shared<FolderWeights>(folder, std::move(schemes));
  untie_if_copies_differ(*weights, model);
  add_tensors(*weights, model.architecture);
  weights->check_left_over(model.architecture.family);
  model.float_type = running_type(weights->float_type(), model.config);
  model.quantized = weights->has_packed_layers();
  model.files = weights->shards().files();
  model.read = [weights](const TensorSpec& spec) { return weights->read(spec); };
}

}  // namespace chmc
