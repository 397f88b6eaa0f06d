#include "pipeline/rounding_pass.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>

#include "base/progress.h"
#include "base/workers.h"
#include "model/forward.h"
#include "pipeline/sublayer_rounding.h"

namespace chmc {
namespace {

using Clock = std::chrono::steady_clock;

/// Saves a run's progress between blocks: always at first, and then as often as costs a twentieth of the time.
class Bookmark {
 public:
  /// Takes up the last bookmark that every worker saved.
  explicit Bookmark(const fs::path& run_folder) : path_(run_folder / "bookmark"), next_(run_folder / "next-bookmark") {
    const int64_t block = workers().least(std::max(block_in(path_), block_in(next_)));
    if (block >= 0 && block_in(next_) == block) fs::rename(next_, path_);
    fs::remove(next_);
    if (workers().all(block >= 0 && block_in(path_) == block)) {
      saved_.emplace(path_);
    } else {
      fs::remove(path_);
    }
  }

  Json accounts() const { return saved_ ? Json::parse(saved_->metadata().at("accounts")) : Json(); }

  /// Returns the block to go on with, if an earlier run got anywhere.
  std::optional<int64_t> restore(Streams& streams) {
    if (!saved_) return std::nullopt;
    streams.restore(*saved_);
    saved_.reset();
    return block_in(path_);
  }

  void offer(int64_t next_block, const Streams& streams, const MatrixRounder& rounder) {
    if (!workers().all(Clock::now() >= due_)) return;
    const Clock::time_point start = Clock::now();
    streams.save(next_, {{"block", std::to_string(next_block)}, {"accounts", rounder.accounts().dump()}});
    workers().meet();  // Until all have the new one, the old one may be needed.
    fs::rename(next_, path_);
    due_ = start + (20 * (Clock::now() - start));
  }

 private:
  /// -1 if there is no such file.
  static int64_t block_in(const fs::path& file) {
    return fs::exists(file) ? std::stoll(SafetensorsReader(file).metadata().at("block")) : -1;
  }

  fs::path path_;
  fs::path next_;
  std::optional<SafetensorsReader> saved_;
  Clock::time_point due_;
};

/// The embedding goes first, so that the blocks can make up for its errors.
void round_tables(const PassInputs& inputs, MatrixRounder& rounder) {
  std::vector<TensorSpec> tables;
  for (const PlannedMatrix& matrix : inputs.plan.matrices) {
    if (matrix.spec.block < 0) tables.push_back(matrix.spec);
  }
  rounder.share_out(tables, [&](size_t index) {
    const TensorSpec& table = tables[index];
    const InputStatistics input = inputs.sensitivities->table_input(table);
    rounder.round({.spec = table, .weights = inputs.job.model.read(table).to(inputs.job.device, at::kFloat)},
                  rounder.solver_for(input, {table}), input);
  });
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
  Streams streams(job.model, shelf,
                  {.paired = job.recipe.aim > 0,
                   .temper_sinks = job.recipe.temper_sinks,
                   .preview = folds,
                   .kept = inputs.covariances,
                   .device = job.device});
  Bookmark bookmark(inputs.run_folder);
  MatrixRounder rounder(inputs.plan, job.recipe, inputs.sensitivities, store, job.options.seed, bookmark.accounts());

  const std::optional<int64_t> resumed = bookmark.restore(streams);
  if (resumed) spdlog::info("going on after block {} of {}", *resumed, blocks);
  Progress progress("quantizing", 2 * blocks, 2 * resumed.value_or(0));
  if (!resumed) {
    round_tables(inputs, rounder);
    streams.embed(token_chunks(workers().own_rows(inputs.tokens), job.device), store.decoded());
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
