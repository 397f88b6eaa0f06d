#include "calibration/sealed.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "base/check.h"
#include "base/digest.h"
#include "base/json.h"

namespace chmc {
namespace {

constexpr const char* kSealKey = "seal";

std::string seal_for(const std::string& name, StringMap metadata, const StringMap& digests) {
  metadata.erase(kSealKey);
  return digest(json_line({name, metadata, digests}));
}

StringMap with_seal(StringMap metadata, const std::string& seal) {
  metadata[kSealKey] = seal;
  return metadata;
}

std::optional<SafetensorsReader> checked(const fs::path& path) try {
  const SafetensorsReader file(path);
  StringMap digests;
  for (const auto& [name, entry] : file.entries()) digests[name] = tensor_digest(file.read(name));
  const bool intact = file.metadata().contains(kSealKey) &&
                      seal_of(file) == seal_for(path.filename().string(), file.metadata(), digests);
  return intact ? std::optional(file) : std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

SealedWriter::SealedWriter(const fs::path& path, StringMap metadata, int64_t entries_room)
    : name_(path.filename().string()),
      metadata_(std::move(metadata)),
      writer_(path, entries_room + SafetensorsWriter::metadata_room(with_seal(metadata_, digest("")))) {}

void SealedWriter::add(const std::string& name, const Tensor& tensor) {
  const Tensor packed = tensor.cpu().contiguous();
  digests_[name] = tensor_digest(packed);
  writer_.add(name, packed);
}

std::string SealedWriter::finish() {
  std::string seal = seal_for(name_, metadata_, digests_);
  writer_.finish(with_seal(metadata_, seal));
  return seal;
}

std::string save_sealed(const fs::path& path, const TensorMap& tensors, const StringMap& metadata) {
  int64_t room = 0;
  for (const auto& [name, tensor] : tensors) room += SafetensorsWriter::entry_room(name) + (8 * tensor.dim());
  fs::create_directories(path.parent_path());
  SealedWriter writer(path, metadata, room);
  for (const auto& [name, tensor] : tensors) writer.add(name, tensor);
  return writer.finish();
}

std::optional<SafetensorsReader> open_sealed(const fs::path& path) {
  if (!fs::exists(path)) return std::nullopt;
  std::optional<SafetensorsReader> file = checked(path);
  if (!file) spdlog::warn("{} is damaged, and is made again", path.string());
  return file;
}

SafetensorsReader reopen_sealed(const fs::path& path) {
  std::optional<SafetensorsReader> file = checked(path);
  if (!file) fail("{} was removed or damaged during the run; the same command makes it again", path.string());
  return *std::move(file);
}

const std::string& seal_of(const SafetensorsReader& file) { return file.metadata().at(kSealKey); }

}  // namespace chmc
