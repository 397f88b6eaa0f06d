#pragma once
// What the writer and the reader of .chmc files share. docs/chmc-format.md specifies it.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "format/safetensors.h"
#include "grid/encoded.h"
#include "text/side_files.h"

namespace chmc::container {

constexpr int kVersion = 1;

// Keys of the metadata. Each entry of the file also has its description there, under its own name.
constexpr const char* kVersionKey = "chmc.version";
constexpr const char* kFloatTypeKey = "chmc.float_type";
constexpr const char* kRecordKey = "chmc.record";
constexpr const char* kChecksumKey = "chmc.checksum";

/// The entry that holds the config and the side files.
constexpr const char* kFilesEntry = "chmc.files";

/// XXH3, 64 bits, as 16 hexadecimal digits.
std::string checksum(std::string_view bytes);
/// The checksum of all the metadata but kChecksumKey.
std::string metadata_checksum(const StringMap& metadata);

/// As PyTorch spells it, such as bfloat16.
std::string type_name(at::ScalarType type);
at::ScalarType named_type(std::string_view name);

/// The bytes of a contiguous tensor on the CPU.
std::string_view bytes_of(const Tensor& tensor);

/// What an entry's bytes are: the parts of one encoded tensor, end to end.
struct Description {
  struct Part {
    std::string name;
    at::ScalarType type = at::kByte;
    std::vector<int64_t> shape;
    int64_t bytes = 0;
  };

  std::string codec;
  std::vector<int64_t> shape;
  std::string checksum;
  std::vector<Part> parts;

  /// Refuses text that is malformed, or whose parts do not add up to `entry_bytes`.
  static Description parse(std::string_view text, int64_t entry_bytes);
  /// Such as "trellis 576x1536 0123456789abcdef stream:uint8:331776".
  std::string text() const;
};

struct Entry {
  Description description;
  Tensor data;  // the only part as it is, or else the bytes of all
};

Entry join_parts(const Encoded& encoded);
/// Refuses data that does not match its checksum.
Encoded split_parts(const Entry& entry);

struct Files {
  Json config;
  SideFiles side_files;
};

/// The files end to end, before compression. Refuses a name that leaves the model's folder.
std::string join_files(const Files& files);
Encoded compress_files(std::string_view joined);
Files unpack_files(const Encoded& encoded);

}  // namespace chmc::container
