// No call's result is checked: by default, MPI ends the whole job at any error of its own.

#include <mpi.h>

#include "base/transport.h"

namespace chmc {
namespace {

class MpiTransport final : public Transport {
 public:
  WorkerPlace join() override {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    WorkerPlace place;
    MPI_Comm_rank(MPI_COMM_WORLD, &place.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &place.count);
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, place.rank, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &place.local_rank);
    MPI_Comm_size(machine, &place.local_count);
    MPI_Comm_free(&machine);
    return place;
  }

  void meet(void (*idle)()) override {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int met = 0; MPI_Test(&request, &met, MPI_STATUS_IGNORE) == MPI_SUCCESS && met == 0;) idle();
  }

  void sum(std::span<float> values) override { reduce(values, MPI_FLOAT, MPI_SUM); }
  void sum(std::span<int64_t> values) override { reduce(values, MPI_INT64_T, MPI_SUM); }

  int64_t least(int64_t value) override {
    reduce(std::span(&value, 1), MPI_INT64_T, MPI_MIN);
    return value;
  }

  void broadcast(std::span<char> bytes, int from) override {
    MPI_Bcast(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, from, MPI_COMM_WORLD);
  }

  void leave() override { MPI_Finalize(); }
  void end_job(int status) override { MPI_Abort(MPI_COMM_WORLD, status); }

 private:
  template <typename T>
  static void reduce(std::span<T> values, MPI_Datatype type, MPI_Op operation) {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), type, operation, MPI_COMM_WORLD);
  }
};

}  // namespace

Transport* chmc_mpi_transport() {
  static MpiTransport transport;
  return &transport;
}

}  // namespace chmc
