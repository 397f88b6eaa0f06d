#include "base/runtime.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <torch/version.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <algorithm>
#include <fstream>
#include <regex>

#include "base/check.h"
#include "base/suggest.h"

namespace chmc {
namespace {

int cuda_devices() {
#ifdef CHMC_CUDA
  return at::hasCUDA() ? static_cast<int>(at::getNumGPUs()) : 0;
#else
  return 0;
#endif
}

/// Tensors of a few megabytes come and go all the time. Mapping each afresh costs a page fault for every 4 kB.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
}

}  // namespace

c10::Device start_runtime(const Runtime& runtime) {
  keep_freed_memory();
  if (runtime.threads > 0) at::set_num_threads(runtime.threads);
  const std::string name = lower_case(runtime.device);
  if (name == "cpu" || (name == "auto" && cuda_devices() == 0)) return at::kCPU;
  std::smatch match;
  if (!std::regex_match(name, match, std::regex("auto|cuda(?::([0-9]{1,2}))?"))) {
    refuse_unknown("device", runtime.device, {"auto", "cpu", "cuda", "cuda:0"});
  }
  const int index = match[1].matched ? std::stoi(match[1]) : 0;
  if (index >= cuda_devices()) refuse("device {} is not there: this build sees {} CUDA devices", name, cuda_devices());
  return {at::kCUDA, static_cast<c10::DeviceIndex>(index)};
}

int64_t machine_memory() {
  const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  int64_t limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(limit, physical) : physical;
}

std::string version_text() {
  return fmt::format("chmc {} (LibTorch {}; devices: cpu with {}, {} CUDA)", CHMC_VERSION, TORCH_VERSION,
                     at::get_cpu_capability(), cuda_devices());
}

}  // namespace chmc
