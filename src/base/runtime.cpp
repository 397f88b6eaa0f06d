#include "base/runtime.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <c10/core/CPUAllocator.h>
#include <torch/version.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <regex>
#include <thread>

#include "base/build_id.h"
#include "base/check.h"
#include "base/memory_limits.h"
#include "base/product.h"
#include "base/suggest.h"
#include "base/workers.h"

namespace chmc {
namespace {

int cuda_devices() {
#ifdef CHMC_CUDA
  return at::hasCUDA() ? static_cast<int>(at::getNumGPUs()) : 0;
#else
  return 0;
#endif
}

/// Aligns by hand, because glibc cannot reuse a freed aligned block for the next one of its size, and the heap grows.
class TensorAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    constexpr size_t kAlignment = 64;
    auto* const block = static_cast<unsigned char*>(std::malloc(bytes + kAlignment));
    if (block == nullptr) throw std::bad_alloc();
    const size_t shift = kAlignment - (reinterpret_cast<uintptr_t>(block) % kAlignment);
    block[shift - 1] = static_cast<unsigned char>(shift);
    return {block + shift, block + shift, release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

 private:
  static void release(void* data) {
    if (auto* const start = static_cast<unsigned char*>(data)) std::free(start - start[-1]);
  }
};

/// Tensors of a few megabytes come and go all the time. Mapping each afresh costs a page fault for every 4 kB.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  static TensorAllocator allocator;
  c10::SetAllocator(c10::kCPU, &allocator);
#endif
}

}  // namespace

c10::Device start_runtime(const Runtime& runtime) {
  keep_freed_memory();
  allow_fixed_point(!runtime.exact);
  if (runtime.threads > 0) {
    at::set_num_threads(runtime.threads);
  } else if (workers().local_count > 1) {
    const int share = static_cast<int>(std::thread::hardware_concurrency()) / workers().local_count;
    at::set_num_threads(std::clamp(share, 1, at::get_num_threads()));
  }
  const std::string name = lower_case(runtime.device);
  if (name == "cpu" || (name == "auto" && cuda_devices() == 0)) return at::kCPU;
  std::smatch match;
  if (!std::regex_match(name, match, std::regex("auto|cuda(?::([0-9]{1,2}))?"))) {
    refuse_unknown("device", runtime.device, {"auto", "cpu", "cuda", "cuda:0"});
  }
  const int index = match[1].matched ? std::stoi(match[1]) : workers().local_rank % std::max(cuda_devices(), 1);
  if (index >= cuda_devices()) refuse("device {} is not there: this build sees {} CUDA devices", name, cuda_devices());
  return {at::kCUDA, static_cast<c10::DeviceIndex>(index)};
}

int64_t machine_memory() {
  const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min({physical, cgroup_memory_limit("/"), slurm_memory_limit(), process_memory_limit()});
}

std::string release_text() { return fmt::format("chmc {}, build {}", CHMC_VERSION, build_id()); }

std::string version_text() {
  return fmt::format("{} (LibTorch {}; devices: cpu with {}, {} CUDA)", release_text(), TORCH_VERSION,
                     at::get_cpu_capability(), cuda_devices());
}

}  // namespace chmc
