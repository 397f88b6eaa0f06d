#include "calibration/shelf.h"

namespace chmc {

void Shelf::put(const std::string& name, const Tensor& tensor) {
  remove(name);
  const auto bytes = static_cast<int64_t>(tensor.nbytes());
  if (bytes > memory_left_) {
    save_tensors(folder_ / name, {{name, tensor}});
    return;
  }
  memory_left_ -= bytes;
  in_memory_[name] = tensor.to(device_);
}

Tensor Shelf::get(const std::string& name) const {
  const auto found = in_memory_.find(name);
  return found != in_memory_.end() ? found->second : SafetensorsReader(folder_ / name).read(name).to(device_);
}

Tensor Shelf::take(const std::string& name) {
  Tensor tensor = get(name);
  remove(name);
  return tensor;
}

void Shelf::remove(const std::string& name) {
  if (const auto held = in_memory_.extract(name)) {
    memory_left_ += static_cast<int64_t>(held.mapped().nbytes());
  } else {
    fs::remove(folder_ / name);
  }
}

}  // namespace chmc
