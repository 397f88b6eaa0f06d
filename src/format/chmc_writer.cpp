#include <algorithm>
#include <fstream>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/check.h"
#include "base/files.h"
#include "format/chmc_container.h"
#include "format/format.h"
#include "format/safetensors.h"
#include "grid/entropy_grid.h"

namespace chmc {
namespace {

// The header's room for a description: a matrix may have four parts, anything else has one.
constexpr size_t kMatrixDescriptionBytes = 176;
constexpr size_t kVectorDescriptionBytes = 64;

StringMap general_metadata(const Model& model, const std::string& record) {
  return {{container::kVersionKey, std::to_string(container::kVersion)},
          {container::kFloatTypeKey, container::type_name(model.float_type)},
          {container::kRecordKey, record},
          {container::kChecksumKey, container::checksum("")}};
}

/// The same whatever the grids, so that the file's size is known exactly. A multiple of 8.
int64_t header_room(const Model& model) {
  StringMap widest = general_metadata(model, std::string(kMaxRecordBytes, '"'));
  int64_t room = 0;
  const auto reserve = [&](const std::string& name, size_t description_bytes) {
    widest[name] = std::string(description_bytes, ' ');
    room += SafetensorsWriter::entry_room(name);
  };
  reserve(container::kFilesEntry, kVectorDescriptionBytes);
  for (const TensorSpec& spec : model.architecture.tensors()) {
    reserve(spec.name, spec.shape.size() == 2 ? kMatrixDescriptionBytes : kVectorDescriptionBytes);
  }
  return ceil_divide(room + SafetensorsWriter::metadata_room(widest), 8) * 8;
}

std::string joined_files(const Model& model) {
  return container::join_files({.config = model.config, .side_files = model.side_files});
}

class ChmcFormat final : public Format {
 public:
  void check(const Model& model) const override { joined_files(model); }

  std::vector<std::string> menu(const Architecture& /*architecture*/, const TensorSpec& /*matrix*/) const override {
    return {kEntropyCodec};
  }

  bool holds(const std::string& /*grid*/) const override { return true; }

  std::string tie(const TensorSpec& matrix) const override { return matrix.name; }

  int64_t dense_bytes(const Model& model, const TensorSpec& tensor) const override {
    return tensor.count() * static_cast<int64_t>(c10::elementSize(model.float_type));
  }

  int64_t overhead_bytes(const Model& model) const override {
    return kHeaderLengthBytes + header_room(model) + compressed_files(model).bytes();
  }

  int64_t write(const StoredModel& model, const std::filesystem::path& path) const override {
    SafetensorsWriter writer(path, header_room(model.source));
    StringMap metadata = general_metadata(model.source, json_line(model.record));
    const auto add = [&](const std::string& name, const Encoded& encoded) {
      const container::Entry entry = container::join_parts(encoded);
      writer.add(name, entry.data);
      metadata[name] = entry.description.text();
    };
    add(container::kFilesEntry, compressed_files(model.source));
    for (const TensorSpec& spec : model.source.architecture.tensors()) {
      const Encoded encoded = model.tensor(spec);
      add(spec.name,
          encoded.codec == kDenseCodec ? encode_dense(decode(encoded).to(model.source.float_type)) : encoded);
    }
    metadata[container::kChecksumKey] = container::metadata_checksum(metadata);
    return writer.finish(metadata);
  }

  /// Rewrites the header in place: it has room for any record.
  void annotate(const StoredModel& model, const std::filesystem::path& path) const override {
    const int64_t room = header_room(model.source);
    Json header = parse_json(InputFile(path).read(kHeaderLengthBytes, room), path.string());
    Json& metadata = header.at("__metadata__");
    metadata[container::kRecordKey] = json_line(model.record);
    metadata[container::kChecksumKey] = container::metadata_checksum(metadata.get<StringMap>());
    std::string text = header.dump();
    text.resize(std::max<size_t>(text.size(), room), ' ');
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    if (std::ssize(text) != room || !file.seekp(kHeaderLengthBytes).write(text.data(), room).flush()) {
      fail("cannot update the header of {}", path.string());
    }
  }

 private:
  /// Remembers the last result, since planning and writing both ask and compression takes a second or two.
  Encoded compressed_files(const Model& model) const {
    const std::string joined = joined_files(model);
    const std::string checksum = container::checksum(joined);
    const std::scoped_lock lock(mutex_);
    if (checksum != files_checksum_) {
      files_ = container::compress_files(joined);
      files_checksum_ = checksum;
    }
    return files_;
  }

  mutable std::mutex mutex_;
  mutable std::string files_checksum_;
  mutable Encoded files_;
};

}  // namespace

std::unique_ptr<Format> chmc_format() { return std::make_unique<ChmcFormat>(); }

}  // namespace chmc
