#include "pipeline/rounding_pass.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>

#include "base/progress.h"
#include "model/forward.h"
#include "pipeline/sublayer_rounding.h"

namespace chmc {
namespace {

using Clock = std::chrono::steady_clock;

/// Saves a run's progress between blocks: always at first, and then as often as costs a twentieth of the time.
class Bookmark {
 public:
  explicit Bookmark(const fs::path& run_folder) : path_(run_folder / "bookmark") {
    if (fs::exists(path_)) saved_.emplace(path_);
  }

  Json accounts() const { return saved_ ? Json::parse(saved_->metadata().at("accounts")) : Json(); }

  /// Returns the block to go on with, if an earlier run got anywhere.
  std::optional<int64_t> restore(Streams& streams) {
    if (!saved_) return std::nullopt;
    streams.restore(*saved_);
    const int64_t block = std::stoll(saved_->metadata().at("block"));
    saved_.reset();
    return block;
  }

  void offer(int64_t next_block, const Streams& streams, const MatrixRounder& rounder) {
    const Clock::time_point start = Clock::now();
    if (start < due_) return;
    streams.save(path_, {{"block", std::to_string(next_block)}, {"accounts", rounder.accounts().dump()}});
    due_ = start + (20 * (Clock::now() - start));
  }

 private:
  fs::path path_;
  std::optional<SafetensorsReader> saved_;
  Clock::time_point due_;
};

/// The embedding goes first, so that the blocks can make up for its errors.
void round_tables(const PassInputs& inputs, MatrixRounder& rounder) {
  for (const PlannedMatrix& matrix : inputs.plan.matrices) {
    if (matrix.spec.block >= 0 || !matrix.grid) continue;
    const InputStatistics input = inputs.sensitivities->table_input(matrix.spec);
    rounder.round(
        {.spec = matrix.spec, .weights = inputs.job.model.read(matrix.spec).to(inputs.job.device, at::kFloat)},
        rounder.solver_for(input, {matrix.spec}), input);
  }
}

}  // namespace

std::vector<Layer> round_model(const PassInputs& inputs, const TensorStore& store) {
  const Job& job = inputs.job;
  int64_t blocks = 0;
  bool folds = false;
  for (const PlannedMatrix& matrix : inputs.plan.matrices) {
    if (!matrix.grid) continue;
    blocks = std::max<int64_t>(blocks, matrix.spec.block + 1);
    folds = folds || (job.recipe.fold && matrix.grid->shares_steps_along_rows());
  }
  Shelf shelf(inputs.scratch, job.needs.shelf_memory, job.device);
  Streams streams(shelf, {.paired = job.recipe.aim > 0, .temper_sinks = job.recipe.temper_sinks, .preview = folds});
  Bookmark bookmark(inputs.run_folder);
  MatrixRounder rounder(inputs.plan, job.recipe, inputs.sensitivities, store, job.options.seed, bookmark.accounts());

  const std::optional<int64_t> resumed = bookmark.restore(streams);
  if (resumed) spdlog::info("going on after block {} of {}", *resumed, blocks);
  Progress progress("quantizing", 2 * blocks, 2 * resumed.value_or(0));
  if (!resumed) {
    round_tables(inputs, rounder);
    streams.embed(token_chunks(inputs.tokens, job.device), job.model, store.decoded(), job.device);
  }
  for (int64_t block = resumed.value_or(0); block < blocks; ++block) {
    round_sublayer(job.model, 2 * block, job.device, streams, rounder);
    progress.advance();
    round_sublayer(job.model, (2 * block) + 1, job.device, streams, rounder);
    bookmark.offer(block + 1, streams, rounder);
    progress.advance();
  }
  return rounder.layers();
}

}  // namespace chmc
