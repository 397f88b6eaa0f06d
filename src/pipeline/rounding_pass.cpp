#include "pipeline/rounding_pass.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/progress.h"
#include "base/workers.h"
#include "model/forward.h"
#include "pipeline/journal.h"
#include "pipeline/sublayer_rounding.h"

namespace chmc {
namespace {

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

std::vector<Layer> round_model(const PassInputs& inputs, TensorStore& store) {
  const Job& job = inputs.job;
  int64_t blocks = 0;
  bool folds = false;
  for (const PlannedMatrix& matrix : inputs.plan.matrices) {
    if (!matrix.grid) continue;
    blocks = std::max<int64_t>(blocks, matrix.spec.block + 1);
    folds = folds || (job.recipe.fold && matrix.grid->shares_steps_along_rows());
  }
  MatrixRounder rounder(inputs.plan, job.recipe, inputs.sensitivities, store, job.options.seed);
  Journal journal(inputs.run_folder, job.model.architecture, rounder);
  const bool has_tables = journal.adopt(-1);
  int64_t done = 0;
  while (has_tables && done < blocks && journal.adopt(done)) ++done;
  if (done > 0) spdlog::info("going on after block {} of {}", done, blocks);
  Progress progress("quantizing", 2 * blocks, 2 * done);
  if (!has_tables) {
    round_tables(inputs, rounder);
    journal.record(-1);
  }
  if (done == blocks) return rounder.layers();

  const Model stored = store.decoded();
  Shelf shelf(inputs.scratch, job.needs.shelf_memory, job.device);
  Streams streams(job.model, stored, shelf,
                  {.paired = job.recipe.aim > 0,
                   .temper_sinks = job.recipe.temper_sinks,
                   .folds = folds,
                   .kept = inputs.covariances,
                   .device = job.device});
  if (!journal.restore_bookmark(streams)) streams.embed(token_chunks(workers().own_rows(inputs.tokens), job.device));
  Probe probe(job.model, stored, inputs.held_out, job.device);
  const Pass pass{.original = job.model,
                  .stored = stored,
                  .device = job.device,
                  .streams = streams,
                  .probe = probe,
                  .rounder = rounder};
  for (int64_t block = done; block < blocks; ++block) {
    if ((block > done || !has_tables) && journal.adopt(block)) {
      progress.advance(2);
      continue;
    }
    round_sublayer(pass, 2 * block);
    progress.advance();
    round_sublayer(pass, (2 * block) + 1);
    journal.record(block);
    journal.offer_bookmark(streams);
    progress.advance();
  }
  return rounder.layers();
}

}  // namespace chmc
