#pragma once
// Files that a later run builds on. Each holds a digest of its name and contents, its seal, so that one which was cut,
// zeroed or mixed up with another counts as missing.

#include <optional>
#include <string>

#include "format/safetensors.h"

namespace chmc {

/// Streams tensors into a sealed safetensors file.
class SealedWriter {
 public:
  /// `entries_room` is the header that the tensors' entries take.
  SealedWriter(const fs::path& path, StringMap metadata, int64_t entries_room);

  void add(const std::string& name, const Tensor& tensor);
  /// Returns the seal.
  std::string finish();

 private:
  std::string name_;
  StringMap metadata_;
  StringMap digests_;  // of each tensor
  SafetensorsWriter writer_;
};

/// Creates the file's folder too. Returns the seal.
std::string save_sealed(const fs::path& path, const TensorMap& tensors, const StringMap& metadata = {});

/// Reads the whole file to check it. Nothing if it is missing or damaged.
std::optional<SafetensorsReader> open_sealed(const fs::path& path);
/// For a file that this run has written or checked: fails if it has been damaged since.
SafetensorsReader reopen_sealed(const fs::path& path);

const std::string& seal_of(const SafetensorsReader& file);

}  // namespace chmc
