#include "pipeline/tensor_store.h"

#include "base/workers.h"
#include "format/safetensors.h"

namespace chmc {

void TensorStore::put(const TensorSpec& spec, const Encoded& encoded) const {
  save_tensors(folder_ / spec.name, encoded.parts, {{"codec", encoded.codec}});
}

Encoded TensorStore::get(const TensorSpec& spec) const {
  if (!fs::exists(folder_ / spec.name)) return encode_dense(source_.read(spec));
  const SafetensorsReader file(folder_ / spec.name);
  return {.codec = file.metadata().at("codec"), .shape = spec.shape, .parts = file.read_all()};
}

void TensorStore::share(const TensorSpec& spec, int from) const {
  const fs::path path = folder_ / spec.name;
  if (workers().rank == from) {
    workers().broadcast(read_file(path, static_cast<int64_t>(fs::file_size(path))), from);
  } else {
    write_file(path, workers().broadcast({}, from));
  }
}

StoredModel TensorStore::stored(const Json& record) const {
  const auto codec = [this](const TensorSpec& spec) -> std::string {
    return fs::exists(folder_ / spec.name) ? SafetensorsReader(folder_ / spec.name).metadata().at("codec")
                                           : kDenseCodec;
  };
  return {.source = source_,
          .tensor = [this](const TensorSpec& spec) { return get(spec); },
          .codec = codec,
          .record = record};
}

Model TensorStore::decoded() const {
  Model model = source_;
  model.read = [this](const TensorSpec& spec) { return decode(get(spec)); };
  return model;
}

}  // namespace chmc
