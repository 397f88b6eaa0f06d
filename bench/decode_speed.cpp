// How fast one core unpacks a .chmc file: reading, checksums and decoding to fp32, over its coded matrices.

#include <fmt/format.h>

#include <cstdint>
#include <ctime>
#include <exception>
#include <vector>

#include "base/check.h"
#include "base/runtime.h"
#include "format/chmc_container.h"
#include "format/open.h"
#include "format/safetensors.h"

namespace chmc {
namespace {

constexpr int kPasses = 3;

void measure(const fs::path& path) {
  const Model model = open_chmc(path);
  const SafetensorsReader reader(path);
  std::vector<TensorSpec> coded;
  double weights = 0;
  double bytes = 0;
  for (const TensorSpec& spec : model.architecture.tensors()) {
    const int64_t size = reader.entries().at(spec.name).bytes;
    if (container::Description::parse(reader.metadata().at(spec.name), size).codec == kDenseCodec) continue;
    coded.push_back(spec);
    weights += static_cast<double>(spec.count());
    bytes += static_cast<double>(size);
  }
  if (coded.empty()) refuse("{} has no coded matrices", path.string());
  fmt::print("{} matrices, {:.1f} million weights, {:.3f} bits each\n", coded.size(), weights / 1e6,
             8 * bytes / weights);
  for (int pass = 1; pass <= kPasses; ++pass) {
    const std::clock_t start = std::clock();
    for (const TensorSpec& spec : coded) model.read(spec);
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    fmt::print("pass {}: {:.3f} s of CPU time, {:.0f} million weights a second\n", pass, seconds,
               weights / seconds / 1e6);
  }
}

}  // namespace
}  // namespace chmc

int main(int argc, char** argv) {
  try {
    if (argc != 2) chmc::refuse("usage: chmc-decode-speed FILE.chmc");
    chmc::start_runtime({.device = "cpu", .threads = 1});
    chmc::measure(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
