#pragma once

#include <cstdint>
#include <span>

namespace chmc {

/// Where a worker stands among those of a job.
struct WorkerPlace {
  int rank = 0;
  int count = 1;
  int local_rank = 0;  // among the workers of its machine
  int local_count = 1;
};

/// What workers need of MPI. It is in a module of its own, because merely loading an MPI library takes time and
/// installs signal handlers. A span holds fewer than 2^31 elements.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual WorkerPlace join() = 0;
  /// Returns once every worker has called it, and calls `idle` in the meantime.
  virtual void meet(void (*idle)()) = 0;
  virtual void sum(std::span<float> values) = 0;
  virtual void sum(std::span<int64_t> values) = 0;
  virtual int64_t least(int64_t value) = 0;
  virtual void broadcast(std::span<char> bytes, int from) = 0;
  virtual void leave() = 0;
  /// Ends every worker's process.
  virtual void end_job(int status) = 0;
};

/// The module's one symbol.
extern "C" Transport* chmc_mpi_transport();

}  // namespace chmc
