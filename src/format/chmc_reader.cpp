#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "base/check.h"
#include "format/chmc_container.h"
#include "format/open.h"
#include "format/private_paths.h"
#include "format/running_type.h"
#include "format/safetensors.h"

namespace chmc {
namespace {

/// Runs `action`, and puts `place` before the cause of any refusal.
template <typename Action>
auto within(const std::string& place, const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    refuse("{}: {}", place, error.what());
  }
}

/// A .chmc file whose metadata is intact. An entry's own checksum is tested when it is read.
class ChmcFile {
 public:
  explicit ChmcFile(const fs::path& path) : path_(path.string()), reader_(path) {
    check_version();
    if (setting(container::kChecksumKey) != container::metadata_checksum(reader_.metadata())) {
      refuse("{} is damaged: the checksum of its header does not match", path_);
    }
  }

  at::ScalarType float_type() const {
    const std::string& name = setting(container::kFloatTypeKey);
    for (const at::ScalarType type : {at::kBFloat16, at::kHalf, at::kFloat}) {
      if (container::type_name(type) == name) return type;
    }
    refuse("{}: the float type {:.40} is not supported", path_, name);
  }

  container::Description description(const std::string& name) const {
    if (!reader_.entries().contains(name)) refuse("{} has no tensor {}", path_, name);
    const std::string& text = setting(name);
    return within(place(name), [&] { return container::Description::parse(text, reader_.entries().at(name).bytes); });
  }

  /// What `unpack` makes of an entry's parts.
  template <typename Unpack>
  auto read(const std::string& name, const Unpack& unpack) const {
    container::Entry entry{.description = description(name)};
    const SafetensorsReader::Entry& extent = reader_.entries().at(name);
    entry.data = at::empty({extent.bytes}, at::kByte);
    reader_.file().read(extent.offset, extent.bytes, entry.data.data_ptr());
    return within(place(name), [&] { return unpack(container::split_parts(entry)); });
  }

 private:
  std::string place(const std::string& name) const { return fmt::format("{}: tensor {}", path_, name); }

  const std::string& setting(const std::string& key) const {
    const auto found = reader_.metadata().find(key);
    if (found == reader_.metadata().end()) refuse("{} is not a whole .chmc file: its metadata has no {}", path_, key);
    return found->second;
  }

  void check_version() const {
    const std::string& version = setting(container::kVersionKey);
    if (version != std::to_string(container::kVersion)) {
      refuse("{} has format version {:.20}, but this chmc reads version {}; a newer file needs a newer chmc", path_,
             version, container::kVersion);
    }
  }

  std::string path_;
  SafetensorsReader reader_;
};

}  // namespace

Model open_chmc(const std::filesystem::path& file) {
  const auto stored = std::make_shared<const ChmcFile>(file);
  container::Files files = stored->read(container::kFilesEntry, container::unpack_files);
  Model model{.name = file.filename().string(),
              .config = files.config,
              .architecture = within(file.string(), [&] { return describe(files.config); }),
              .side_files = std::move(files.side_files),
              .float_type =
                  within(file.string(), [&, type = stored->float_type()] { return running_type(type, files.config); }),
              .files = {file}};
  for (const TensorSpec& spec : model.architecture.tensors()) {
    const container::Description description = stored->description(spec.name);
    if (description.shape != spec.shape) {
      refuse("{}: tensor {} has the shape {}, but the config gives it {}", file.string(), spec.name, description.shape,
             spec.shape);
    }
    if (description.codec == kDenseCodec &&
        !std::ranges::all_of(description.parts, c10::isFloatingType, &container::Description::Part::type)) {
      refuse("{}: tensor {} is dense, but does not hold floats", file.string(), spec.name);
    }
    model.quantized = model.quantized || description.codec != kDenseCodec;
  }
  model.read = [stored](const TensorSpec& spec) { return stored->read(spec.name, decode); };
  remove_private_paths(model);
  return model;
}

}  // namespace chmc
