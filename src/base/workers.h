#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/tensor.h"
#include "base/transport.h"

namespace chmc {

/// The processes that share a job; outside with_workers(), this one alone.
class Workers : public WorkerPlace {
 public:
  Workers() = default;
  explicit Workers(Transport& transport) : WorkerPlace(transport.join()), transport_(&transport) {}

  bool leads() const { return rank == 0; }
  /// The first of this worker's run of `rows`.
  int64_t first_row(int64_t rows) const { return ceil_divide(rows * rank, count); }
  /// A view of that run. With fewer rows than workers, some have none.
  Tensor own_rows(const Tensor& all_rows) const;

  // Every worker must make these calls, in the same order. Waiting for the others is a safe point.

  void meet() const;
  /// In place, for fp32 or int64 on any device.
  void sum(const Tensor& tensor) const;
  int64_t sum(int64_t value) const;
  int64_t least(int64_t value) const;
  bool all(bool holds) const { return least(holds ? 1 : 0) == 1; }
  /// The bytes that worker `from` gave.
  std::string broadcast(std::string bytes, int from = 0) const;
  /// Worker 0's values, where another kind of machine might have computed slightly different ones.
  Tensor leading(const Tensor& tensor) const;
  /// Refuses unless `value` is the same as worker 0's.
  void expect_same(const std::string& value, std::string_view what) const;

 private:
  Transport* transport_ = nullptr;
};

const Workers& workers();

/// Runs `job` as one of the processes that an MPI launcher has started; once in a process. Only worker 0 reports
/// progress and warnings. If the job throws, the error is logged and all the processes end, with a tool's exit status.
void with_workers(const std::function<void()>& job);

}  // namespace chmc
