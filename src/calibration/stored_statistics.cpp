#include "calibration/stored_statistics.h"

namespace chmc {

void add_statistics(TensorMap& tensors, const std::string& prefix, const InputStatistics& statistics) {
  tensors.insert({{prefix + "covariance", statistics.covariance},
                  {prefix + "mean", statistics.mean},
                  {prefix + "tokens", at::tensor({statistics.tokens})}});
  if (statistics.tempered_away.defined()) tensors[prefix + "tempered"] = statistics.tempered_away;
}

InputStatistics read_statistics(const SafetensorsReader& file, const std::string& prefix, at::Device device) {
  return {.covariance = file.read(prefix + "covariance").to(device),
          .mean = file.read(prefix + "mean").to(device),
          .tokens = file.read(prefix + "tokens").item<int64_t>(),
          .tempered_away =
              file.entries().contains(prefix + "tempered") ? file.read(prefix + "tempered").to(device) : Tensor()};
}

}  // namespace chmc
