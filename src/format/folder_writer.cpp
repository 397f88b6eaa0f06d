#include "format/folder_writer.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/check.h"
#include "base/files.h"
#include "base/progress.h"
#include "format/compressed_writer.h"
#include "format/folder_layout.h"
#include "format/safetensors.h"
#include "format/scale_type.h"
#include "grid/grid.h"
#include "hub/hub.h"

namespace chmc {
namespace {

constexpr int64_t kShapeBytes = 2 * sizeof(int64_t);

StringMap shard_metadata() { return {{"format", "pt"}}; }

/// What a shard takes besides its tensors and their entries.
int64_t frame_bytes() { return 16 + SafetensorsWriter::metadata_room(shard_metadata()); }

/// The same on any grid, so that a file's size follows its bits.
int64_t header_room(const TensorSpec& spec, bool packed, const ShardRules& rules) {
  if (!packed) return SafetensorsWriter::entry_room(spec.name);
  int64_t room =
      rules.zero_points && spec.expert < 0 ? SafetensorsWriter::entry_room(spec.module() + kZeroPointsSuffix) : 0;
  for (const char* suffix : {kPackedSuffix, kScaleSuffix, kShapeSuffix}) {
    room += SafetensorsWriter::entry_room(spec.module() + suffix);
  }
  return room;
}

/// Writes the tensors, in as many shards as their sizes ask for.
class WeightsWriter {
 public:
  WeightsWriter(const StoredModel& model, const ShardRules& rules) : model_(model) {
    for (const TensorSpec& spec : model.source.architecture.tensors()) {
      packed_ = packed_ || is_packed(spec);
      const int64_t room = header_room(spec, is_packed(spec), rules);
      const int64_t bytes = room + data_bytes(spec);
      if (shards_.empty() || frame_bytes() + shards_.back().bytes + bytes > rules.most_bytes) shards_.emplace_back();
      shards_.back().specs.push_back(spec);
      shards_.back().header_room += room;
      shards_.back().bytes += bytes;
    }
  }

  bool packed() const { return packed_; }

  /// Returns the size of the shards.
  int64_t write(const fs::path& folder) {
    int64_t file_bytes = 0;
    for (size_t number = 0; number < shards_.size(); ++number) {
      const std::string file = shards_.size() == 1
                                   ? kWeightsFile
                                   : fmt::format("model-{:05}-of-{:05}.safetensors", number + 1, shards_.size());
      file_bytes += write_shard(shards_[number], folder / file);
    }
    if (shards_.size() > 1) {
      write_file(folder / kIndexFile,
                 pretty_json({{"metadata", {{"total_size", tensor_bytes_}}}, {"weight_map", places_}}));
    }
    return file_bytes;
  }

 private:
  struct Shard {
    std::vector<TensorSpec> specs;
    int64_t header_room = 0;
    int64_t bytes = 0;
  };

  bool is_packed(const TensorSpec& spec) const { return model_.codec(spec) != kDenseCodec; }

  int64_t data_bytes(const TensorSpec& spec) const {
    const Model& source = model_.source;
    if (!is_packed(spec)) return float_bytes(spec, source.float_type);
    const std::string codec = model_.codec(spec);
    if (!scheme_of_grid(codec)) refuse("a folder cannot hold {} as {}; write a .chmc file", spec.name, codec);
    return kShapeBytes + find_grid(codec, scale_type(source))->bytes(spec.rows(), spec.columns()).value_or(0);
  }

  int64_t write_shard(const Shard& shard, const fs::path& path) {
    SafetensorsWriter writer(path, shard.header_room + SafetensorsWriter::metadata_room(shard_metadata()));
    for (const TensorSpec& spec : shard.specs) {
      check_for_stop();
      for (const auto& [name, tensor] : stored_tensors(spec)) {
        writer.add(name, tensor);
        places_[name] = path.filename().string();
        tensor_bytes_ += static_cast<int64_t>(tensor.nbytes());
      }
    }
    return writer.finish(shard_metadata());
  }

  TensorMap stored_tensors(const TensorSpec& spec) const {
    const Encoded encoded = model_.tensor(spec);
    if (!is_packed(spec)) {
      const Tensor values = decode(encoded).to(model_.source.float_type);
      return {{spec.name, spec.transposed ? values.t() : values}};
    }
    if (encoded.parts.contains(kLeftPart) || encoded.parts.contains(kRotationPart)) {
      refuse("a folder has no place for the low-rank factors or rotation of {}; write a .chmc file", spec.name);
    }
    TensorMap tensors{{spec.module() + kShapeSuffix, at::tensor(spec.shape, at::kLong)}};
    for (const auto& [name, part] : encoded.parts) tensors[spec.module() + ".weight_" + name] = part;
    return tensors;
  }

  const StoredModel& model_;
  bool packed_ = false;
  std::vector<Shard> shards_;
  StringMap places_;  // the file of each tensor
  int64_t tensor_bytes_ = 0;
};

void write_config(const StoredModel& model, bool packed, const fs::path& folder) {
  Json config = with_float_type(model.source.config, model.source.float_type);
  config.erase("auto_map");  // It names Python files, which are not carried over.
  if (packed) config["quantization_config"] = quantization_config(model);
  write_file(folder / kConfigFile, python_json(config));
}

void write_side_files(const SideFiles& files, const fs::path& folder) {
  for (const auto& [name, content] : files) {
    if (!is_side_file(name)) continue;  // The names may come from someone else's .chmc file.
    fs::create_directories((folder / name).parent_path());
    write_file(folder / name, content);
  }
}

}  // namespace

int64_t float_bytes(const TensorSpec& spec, at::ScalarType type) {
  return spec.count() * static_cast<int64_t>(c10::elementSize(type));
}

int64_t folder_overhead_bytes(const Architecture& architecture, const ShardRules& rules) {
  const std::vector<TensorSpec> specs = architecture.tensors();
  int64_t overhead = 0;
  int64_t widest = 0;
  for (const TensorSpec& spec : specs) {
    const bool packable = spec.is_block_matrix() || spec.role == Role::kHead;
    overhead += header_room(spec, packable, rules) + (packable ? kShapeBytes : 0);
    widest += float_bytes(spec, at::kDouble) + frame_bytes();
  }
  // Any two neighbouring shards together pass the limit.
  return overhead + (frame_bytes() * std::min(std::ssize(specs), 1 + (2 * (widest + overhead) / rules.most_bytes)));
}

int64_t write_folder(const StoredModel& model, const fs::path& path, const ShardRules& rules) {
  WeightsWriter weights(model, rules);
  fs::create_directories(path);
  const int64_t bytes = weights.write(path);
  write_config(model, weights.packed(), path);
  write_side_files(model.source.side_files, path);
  return bytes;
}

}  // namespace chmc
