// One thread block for each row of a tile: its threads try one candidate each, and the best of them rounds the row.

#include <cuda_runtime.h>

#include <string>

#include "chmc/error.h"
#include "grid/group_rounding.h"

namespace chmc {
namespace {

/// Writes a row's results.
struct KeepRow {
  const GroupTile& tile;
  int64_t row;

  CHMC_INLINE void operator()(int column, int /*lane*/, float code, float value) const {
    tile.values[(column * tile.height) + row] = value;
    tile.codes[(tile.rows[row] * tile.matrix_columns) + tile.columns[column]] = static_cast<uint8_t>(code);
  }
};

template <bool kTable, typename Keep>
__device__ float round_row(const GroupRule& rule, const GroupTile& tile, int64_t row, Scaling scaling, Keep keep) {
  Lanes<1> lane;
  lane.scale[0] = scaling.scale;
  lane.offset[0] = scaling.offset;
  lane.loss[0] = 0;
  for (int64_t start = 0; start < tile.width; start += kWidestPanel) {
    const int width = static_cast<int>(min(int64_t{kWidestPanel}, tile.width - start));
    for (int j = 0; j < width; ++j) lane.weights[j][0] = tile.target[((start + j) * tile.height) + row];
    round_lanes<kTable>(rule, tile.feedback, tile.pivots + start, width, lane, keep);
  }
  return lane.loss[0];
}

template <bool kTable>
__global__ void round_rows(const GroupRule rule, const GroupTile tile) {
  __shared__ float losses[kMostCandidates];
  const int64_t row = blockIdx.x;
  const int64_t group = tile.group_index(row);
  Scaling scaling{};
  if (tile.search) {
    scaling = candidate_scaling(rule, group_range(tile, row), static_cast<int>(threadIdx.x));
    losses[threadIdx.x] = round_row<kTable>(rule, tile, row, scaling, KeepNothing{});
    __syncthreads();
    unsigned best = 0;
    for (unsigned index = 1; index < blockDim.x; ++index) best = losses[index] < losses[best] ? index : best;
    if (threadIdx.x != best) return;
    tile.scales[group] = scaling.scale;
    tile.offsets[group] = scaling.offset;
  } else {
    scaling = {.scale = tile.scales[group], .offset = tile.offsets[group]};
  }
  if (tile.values != nullptr) round_row<kTable>(rule, tile, row, scaling, KeepRow{.tile = tile, .row = row});
}

}  // namespace

void round_tile_on_cuda(const GroupRule& rule, const GroupTile& tile) {
  const auto blocks = static_cast<unsigned>(tile.height);
  const auto threads = static_cast<unsigned>(tile.search ? rule.candidates : 1);
  if (rule.has_table) {
    round_rows<true><<<blocks, threads>>>(rule, tile);
  } else {
    round_rows<false><<<blocks, threads>>>(rule, tile);
  }
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess) {
    throw Error(std::string("the CUDA sweep could not start: ") + cudaGetErrorString(status));
  }
}

}  // namespace chmc
