#pragma once

#include <ggml.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/check.h"
#include "base/files.h"
#include "base/json.h"

namespace chmc {

/// Where a tensor lies in a GGUF file.
struct GgufEntry {
  std::shared_ptr<const InputFile> file;
  ggml_type type = GGML_TYPE_F32;
  std::vector<int64_t> shape;  // slowest dimension first, without leading ones
  int64_t offset = 0;          // from the start of the file
  int64_t bytes = 0;
};

/// The header of a GGUF file, or those of all its shards, checked against the files' sizes.
struct GgufFile {
  Json keys;  // an object
  std::map<std::string, GgufEntry> tensors;
  std::vector<fs::path> paths;
};

/// Takes a whole file, any of its shards, or the name that was split into shards.
GgufFile read_gguf_file(const fs::path& path);

/// As llama-gguf-split names them: shard 0 of 3 of x.gguf is x-00001-of-00003.gguf.
fs::path gguf_shard_path(const fs::path& whole, int64_t shard, int64_t shards);

/// The keys that start with a prefix.
class GgufKeys {
 public:
  GgufKeys(const Json& keys, std::string prefix) : keys_(&keys), prefix_(std::move(prefix)) {}

  bool has(const std::string& name) const { return keys_->contains(prefix_ + name); }

  /// Refuses a value of another type, and a missing one that has no fallback.
  template <typename T>
  T get(const std::string& name, const std::optional<std::type_identity_t<T>>& fallback = std::nullopt) const {
    if (!has(name)) {
      if (!fallback) refuse("the key {}{} is missing", prefix_, name);
      return *fallback;
    }
    const Json& value = keys_->at(prefix_ + name);
    try {
      if (!std::is_integral_v<T> || !value.is_number_float()) return value.get<T>();
    } catch (const Json::type_error&) {  // NOLINT(bugprone-empty-catch): refused below
    }
    refuse("the key {}{} has the wrong type", prefix_, name);
  }

 private:
  const Json* keys_;
  std::string prefix_;
};

}  // namespace chmc
