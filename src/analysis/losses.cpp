#include "analysis/losses.h"

#include <ATen/ops/bucketize.h>
#include <spdlog/spdlog.h>

#include <cmath>
#include <numbers>
#include <set>
#include <string>
#include <vector>

#include "base/random.h"
#include "grid/lloyd_max.h"
#include "grid/rotation.h"
#include "scoring/score.h"

namespace chmc {
namespace {

constexpr int64_t kAccumulationSteps = 5;
constexpr uint64_t kSeed = 42;
constexpr double kTiny = 1e-30;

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

Tensor as_stored(const Tensor& scalars) {
  constexpr double kLargestHalf = 65504;
  return scalars.clamp(-kLargestHalf, kLargestHalf).to(at::kHalf).to(at::kFloat);
}

Tensor lengths_of(const Tensor& vectors) { return vectors.norm(2, {-1}, /*keepdim=*/true); }

struct CacheMethod {
  std::string name;
  CacheFilter filter;
  int scalars = 0;  // kept for each vector
};

}  // namespace

CacheFilter plain_rounding(int bits) {
  return [steps = (1 << bits) - 1](const Tensor& vectors) {
    const Tensor least = as_stored(vectors.amin(-1, /*keepdim=*/true));
    const Tensor step = as_stored((vectors.amax(-1, /*keepdim=*/true) - least) / steps).clamp_min(kTiny);
    return (((vectors - least) / step).round().clamp(0, steps) * step) + least;
  };
}

CacheFilter turboquant(int bits, int64_t width, at::Device device) {
  const Tensor rotation = seeded_rotation(width, kSeed).to(device);
  // A coordinate of a random direction has a variance of 1 / width.
  const Tensor levels = at::tensor(lloyd_max_levels(bits)).to(device) / std::sqrt(width);
  const Tensor borders = (levels.slice(0, 1) + levels.slice(0, 0, -1)) / 2;
  return [=](const Tensor& vectors) {
    const Tensor lengths = lengths_of(vectors);
    const Tensor rotated = (vectors / lengths.clamp_min(kTiny)).matmul(rotation).contiguous();
    return levels.take(at::bucketize(rotated, borders)).matmul(rotation.t()) * as_stored(lengths);
  };
}

CacheFilter turboquant_with_qjl(int bits, int64_t width, at::Device device) {
  const CacheFilter coarse = turboquant(bits - 1, width, device);
  const Tensor sketch = Random(kSeed).normal({width, width}).to(device);
  const double gain = std::sqrt(std::numbers::pi / 2) / static_cast<double>(width);
  return [=](const Tensor& vectors) {
    const Tensor rounded = coarse(vectors);
    const Tensor rest = vectors - rounded;
    return rounded + (rest.matmul(sketch.t()).sign().matmul(sketch) * (as_stored(lengths_of(rest)) * gain));
  };
}

Json measure_accumulation(const Subject& subject, const Model& compressed) {
  const int64_t blocks = subject.model.architecture.blocks();
  std::set<int64_t> counts;
  for (int64_t step = 1; step <= kAccumulationSteps; ++step) {
    counts.insert(ceil_divide(blocks * step, kAccumulationSteps));
  }
  Json steps = Json::array();
  for (const int64_t count : counts) {
    spdlog::info("accumulation: the first {} of {} blocks", count, blocks);
    steps.push_back(loss_of(with_first_blocks(subject.model, compressed, count), subject));
    steps.back()["blocks"] = count;
  }
  spdlog::info("accumulation: the whole compressed model");
  return {{"steps", steps}, {"whole", loss_of(compressed, subject)}};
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
