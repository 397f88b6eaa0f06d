#include "pipeline/tensor_store.h"

#include "base/check.h"
#include "base/workers.h"
#include "calibration/sealed.h"

namespace chmc {

void TensorStore::put(const TensorSpec& spec, const Encoded& encoded) {
  held_[spec.name] = {.codec = encoded.codec,
                      .seal = save_sealed(folder_ / spec.name, encoded.parts, {{"codec", encoded.codec}})};
}

Encoded TensorStore::get(const TensorSpec& spec) const {
  if (!has(spec)) return encode_dense(source_.read(spec));
  return {
      .codec = held_.at(spec.name).codec, .shape = spec.shape, .parts = reopen_sealed(folder_ / spec.name).read_all()};
}

bool TensorStore::adopt(const TensorSpec& spec, const std::string& seal) {
  const std::optional<SafetensorsReader> file = open_sealed(folder_ / spec.name);
  if (!file || seal_of(*file) != seal) return false;
  held_[spec.name] = {.codec = file->metadata().at("codec"), .seal = seal};
  return true;
}

void TensorStore::share(const TensorSpec& spec, int from) {
  const fs::path path = folder_ / spec.name;
  const bool sends = workers().rank == from;
  const std::string wanted = workers().broadcast(sends ? seal(spec) : "", from);
  const std::string bytes =
      workers().broadcast(sends ? read_file(path, static_cast<int64_t>(fs::file_size(path))) : "", from);
  if (sends) return;
  write_file(path, bytes);
  if (!adopt(spec, wanted)) fail("{} came damaged from worker {}", spec.name, from);
}

StoredModel TensorStore::stored(const Json& record) const {
  const auto codec = [this](const TensorSpec& spec) -> std::string {
    return has(spec) ? held_.at(spec.name).codec : kDenseCodec;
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
