#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/tensor.h"

namespace chmc {

using StringMap = std::map<std::string, std::string>;
using TensorMap = std::map<std::string, Tensor>;

constexpr int64_t kHeaderLengthBytes = 8;  // before the header
constexpr int64_t kMaxHeaderBytes = 100'000'000;

/// A safetensors file whose header has been checked against its size.
class SafetensorsReader {
 public:
  struct Entry {
    std::string type;  // as the header spells it, such as BF16
    std::vector<int64_t> shape;
    int64_t offset = 0;  // from the start of the file
    int64_t bytes = 0;
  };

  explicit SafetensorsReader(const fs::path& path);

  const InputFile& file() const { return *file_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  const StringMap& metadata() const { return metadata_; }
  /// Refuses a missing tensor, or one of a type that we do not read.
  Tensor read(const std::string& name) const;
  TensorMap read_all() const;

 private:
  std::shared_ptr<const InputFile> file_;
  std::map<std::string, Entry> entries_;
  StringMap metadata_;
};

/// Streams tensors into a safetensors file. The header's room is set aside first and filled last, so that sizes
/// need not be known ahead. The file appears at finish().
class SafetensorsWriter {
 public:
  SafetensorsWriter(const fs::path& path, int64_t header_room);

  /// The most header that an entry of this name and at most two dimensions takes.
  static int64_t entry_room(const std::string& name);
  /// The most header that this metadata and the header's own frame take.
  static int64_t metadata_room(const StringMap& metadata);

  void add(const std::string& name, const Tensor& tensor);
  /// Returns the file's size: at most 16 + header_room + the tensors' bytes.
  int64_t finish(const StringMap& metadata);

 private:
  OutputFile file_;
  int64_t data_start_;
  std::string entries_;  // JSON members, each with a comma after it
};

/// Writes tensors that are all in memory.
void save_tensors(const fs::path& path, const TensorMap& tensors, const StringMap& metadata = {});

}  // namespace chmc
