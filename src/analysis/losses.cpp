#include "analysis/losses.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "analysis/cache_rounding.h"
#include "scoring/score.h"

namespace chmc {
namespace {

constexpr int64_t kAccumulationSteps = 5;

Json loss_of(const Model& changed, const Subject& subject, const Hooks& hooks = {}) {
  const Evaluation evaluation = score(changed, &subject.model, whole_windows(subject.tokens), subject.device, hooks);
  const Comparison comparison = evaluation.comparison.value_or(Comparison());
  return {{"perplexity", evaluation.perplexity.value},
          {"reference_perplexity", comparison.reference_perplexity.value},
          {"perplexity_ratio", comparison.perplexity_ratio.value},
          {"perplexity_ratio_error", comparison.perplexity_ratio.error},
          {"kl", comparison.kl.value},
          {"kl_error", comparison.kl.error},
          {"same_top", comparison.same_top.value}};
}

/// Whole blocks are swapped, norms and all, because folded scales cancel only within a block.
Model with_first_blocks(const Model& original, const Model& compressed, int64_t count) {
  Model mixed = original;
  mixed.name += " with blocks of " + compressed.name;
  mixed.read = [&original, &compressed, count](const TensorSpec& spec) {
    return (spec.block >= 0 && spec.block < count ? compressed : original).read(spec);
  };
  return mixed;
}

bool differs_only_in_blocks(const Model& compressed, const Model& original) {
  if (compressed.config != original.config) return false;
  return std::ranges::all_of(original.architecture.tensors(), [&](const TensorSpec& spec) {
    return spec.block >= 0 || compressed.read(spec).equal(original.read(spec));
  });
}

struct CacheMethod {
  std::string name;
  CacheFilter filter;
  int scalars = 0;  // kept for each vector
};

}  // namespace

Json measure_accumulation(const Subject& subject) {
  TORCH_INTERNAL_ASSERT(subject.compressed);
  const Model& compressed = *subject.compressed;
  const int64_t blocks = subject.model.architecture.blocks();
  std::set<int64_t> counts;
  for (int64_t step = 1; step <= kAccumulationSteps; ++step) {
    counts.insert(ceil_divide(blocks * step, kAccumulationSteps));
  }
  Json steps = Json::array();
  Json loss;
  for (const int64_t count : counts) {
    spdlog::info("accumulation: the first {} of {} blocks", count, blocks);
    loss = loss_of(with_first_blocks(subject.model, compressed, count), subject);
    steps.emplace_back(loss)["blocks"] = count;
  }
  if (!differs_only_in_blocks(compressed, subject.model)) {
    spdlog::info("accumulation: the whole compressed model");
    loss = loss_of(compressed, subject);
  }
  return {{"steps", steps}, {"whole", loss}};
}

Json measure_kv_cache(const Subject& subject) {
  const int64_t width = subject.model.architecture.head_width;
  Json runs = Json::array();
  for (const int bits : {2, 3, 4}) {
    const std::vector<CacheMethod> methods{
        {.name = "plain", .filter = plain_rounding(bits), .scalars = 2},
        {.name = "turboquant", .filter = turboquant(bits, width, subject.device), .scalars = 1},
        {.name = "turboquant_qjl", .filter = turboquant_with_qjl(bits, width, subject.device), .scalars = 2}};
    for (const CacheMethod& method : methods) {
      spdlog::info("kv_cache: {} at {} bits", method.name, bits);
      runs.push_back(loss_of(subject.model, subject, {.cache_filter = method.filter}));
      runs.back().update({{"method", method.name},
                          {"bits", bits},
                          {"stored_bits", bits + (16.0 * method.scalars / static_cast<double>(width))}});
    }
  }
  return {{"runs", runs}};
}

}  // namespace chmc
