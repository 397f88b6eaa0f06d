#pragma once

#include <ggml-cpp.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"

namespace chmc {

constexpr int64_t kGgufAlignment = GGUF_DEFAULT_ALIGNMENT;

/// The header of a GGUF file that is being written. Its size does not depend on the tensors' types.
class GgufHeader {
 public:
  /// Takes the keys of a GgufSettings.
  explicit GgufHeader(const Json& keys);

  void set(const std::string& key, const Json& value);
  void mark_shard(int64_t shard, int64_t shards, int64_t tensors_in_all);
  /// The shape has its slowest dimension first.
  void add_tensor(const std::string& name, const std::vector<int64_t>& shape);
  /// The type's blocks must fit the rows.
  void set_type(const std::string& name, ggml_type type);

  /// A multiple of the alignment.
  int64_t size() const;
  std::string bytes() const;

 private:
  void set_list(const char* key, const Json& list);

  gguf_context_ptr context_;
};

}  // namespace chmc
