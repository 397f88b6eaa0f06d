#include "base/workers.h"

#include <dlfcn.h>
#include <spdlog/spdlog.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>
#include <utility>

#include "base/check.h"
#include "base/progress.h"
#include "chmc/progress.h"

namespace chmc {
namespace {

constexpr int64_t kPiece = int64_t{1} << 24;  // elements in one message

Workers& current_workers() {
  static Workers current;
  return current;
}

/// From the module beside this library.
Transport& load_transport() {
  Dl_info library{};
  dladdr(&current_workers(), &library);
  const auto path = std::filesystem::path(library.dli_fname).replace_filename("libchmc-mpi.so");
  void* const module = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (module == nullptr) refuse("--mpi needs a build with MPI: {}", dlerror());
  return *reinterpret_cast<decltype(&chmc_mpi_transport)>(dlsym(module, "chmc_mpi_transport"))();
}

int exit_status(const std::exception& error) {
  if (dynamic_cast<const Interrupted*>(&error) != nullptr) return 130;
  return dynamic_cast<const InputError*>(&error) != nullptr ? 2 : 1;
}

}  // namespace

Tensor Workers::own_rows(const Tensor& all_rows) const {
  return all_rows.slice(0, first_row(all_rows.size(0)), ceil_divide(all_rows.size(0) * (rank + 1), count));
}

// MPI's own waiting would keep a core busy, so each exchange starts with this.
void Workers::meet() const {
  if (count == 1) return;
  transport_->meet([] {
    check_for_stop();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  });
}

void Workers::sum(const Tensor& tensor) const {
  if (count == 1) return;
  const Tensor on_cpu = tensor.cpu().contiguous();
  meet();
  for (const Tensor& piece : on_cpu.view(-1).split(kPiece)) {
    if (piece.is_floating_point()) {
      transport_->sum(elements<float>(piece));
    } else {
      transport_->sum(elements<int64_t>(piece));
    }
  }
  tensor.copy_(on_cpu);
}

int64_t Workers::sum(int64_t value) const {
  meet();
  if (count > 1) transport_->sum(std::span(&value, 1));
  return value;
}

int64_t Workers::least(int64_t value) const {
  meet();
  return count > 1 ? transport_->least(value) : value;
}

std::string Workers::broadcast(std::string bytes, int from) const {
  if (count == 1) return bytes;
  bytes.resize(sum(rank == from ? std::ssize(bytes) : 0));
  for (int64_t first = 0; first < std::ssize(bytes); first += kPiece) {
    transport_->broadcast(std::span(bytes).subspan(first, std::min(kPiece, std::ssize(bytes) - first)), from);
  }
  return bytes;
}

Tensor Workers::leading(const Tensor& tensor) const {
  Tensor values = leads() ? tensor : at::zeros_like(tensor);
  sum(values);
  return values;
}

void Workers::expect_same(const std::string& value, std::string_view what) const {
  if (broadcast(value) != value) refuse("{} differ from those of worker 0", what);
}

const Workers& workers() { return current_workers(); }

void with_workers(const std::function<void()>& job) {
  static bool used = false;
  Transport& transport = load_transport();
  if (std::exchange(used, true)) refuse("MPI serves only one job in a process");
  current_workers() = Workers(transport);
  if (!workers().leads()) {
    set_progress_listener({});
    spdlog::set_level(spdlog::level::err);
  }
  try {
    job();
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    spdlog::error("worker {} of {}: {}", workers().rank, workers().count, message.substr(0, message.find('\n')));
    // A launcher drops the output that it has not passed on by the time the job ends.
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    transport.end_job(exit_status(error));
    std::_Exit(exit_status(error));  // The launcher may take a moment to end this process.
  }
  current_workers() = Workers();
  transport.leave();
}

}  // namespace chmc
