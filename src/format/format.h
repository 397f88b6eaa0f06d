#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "grid/encoded.h"
#include "model/model.h"

namespace chmc {

/// What an output is written from.
struct StoredModel {
  Model source;  // its name, config, architecture, side files and float type; its weights are not read
  /// Any tensor of the architecture, encoded on a grid that the format holds, or dense. Each call reads from disk.
  std::function<Encoded(const TensorSpec&)> tensor;
  /// The codec of that tensor, without reading it.
  std::function<std::string(const TensorSpec&)> codec;
  Json record;  // how it was made: {"source", "recipe", "bpw", ...}, at most kMaxRecordBytes; null for an export
};

constexpr int64_t kMaxRecordBytes = 2048;

struct FormatOptions {
  int64_t tensor_parallel = 1;  // folder: groups must survive a split over this many GPUs
  int64_t split_bytes = 0;      // folder and GGUF: the most in one shard; 0 for the format's default
  std::string pre_tokenizer;    // GGUF: overrides tokenizer.ggml.pre
  bool zero_points = false;     // folder: groups have them, wherever the runtimes read them
};

/// A kind of output: the grids that it holds, what they cost there, and how to write it.
class Format {
 public:
  virtual ~Format() = default;

  /// Refuses a model that this format cannot hold. Needs the side files, but not the weights.
  virtual void check(const Model& model) const = 0;
  /// The names of the grids that the plan chooses from for a block matrix, the embedding or the head. They all
  /// fit its shape. Empty if it can only stay dense.
  virtual std::vector<std::string> menu(const Architecture& architecture, const TensorSpec& matrix) const = 0;
  /// Whether a user may ask for this grid by name, on or off the menu.
  virtual bool holds(const std::string& grid) const = 0;
  /// Matrices with the same key must have the same grid.
  virtual std::string tie(const TensorSpec& matrix) const = 0;
  /// The token that the runtime puts before every text, if it goes by something other than tokenizer.json.
  virtual std::optional<int64_t> first_token(const Model& /*model*/) const { return std::nullopt; }
  /// The size of a tensor that stays dense.
  virtual int64_t dense_bytes(const Model& model, const TensorSpec& tensor) const = 0;
  /// A tight upper bound on what the weights' files hold besides the tensors' own bytes, whatever the grids.
  virtual int64_t overhead_bytes(const Model& model) const = 0;

  /// Writes the output as `path` (with shards, beside it) in an empty staging folder, one tensor in memory at a
  /// time. Returns the size of the weights' file or files.
  virtual int64_t write(const StoredModel& model, const std::filesystem::path& path) const = 0;
  /// Brings what the output at `path` says about itself up to date with the record, once the loss is measured.
  virtual void annotate(const StoredModel& /*model*/, const std::filesystem::path& /*path*/) const {}
};

std::unique_ptr<Format> folder_format(const FormatOptions& options);
std::unique_ptr<Format> gguf_format(const FormatOptions& options);
std::unique_ptr<Format> chmc_format();

enum class FormatKind : uint8_t { kFolder, kGguf, kChmc };

/// The kind that an output's name asks for.
FormatKind format_kind(const std::filesystem::path& output);
std::unique_ptr<Format> make_format(FormatKind kind, const FormatOptions& options);

}  // namespace chmc
