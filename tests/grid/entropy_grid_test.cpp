#include "grid/entropy_grid.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/random.h"
#include "support/entropy_rounding.h"

namespace chmc::test {
namespace {

/// The loss at which the rate-distortion bound gives Gaussian weights of variance 1 this many bits.
double loss_for_bits(double bits) { return std::exp2(-2 * bits) / 2; }

Tensor losses(const RoundingTask& task, const Tensor& values) {
  return (task.weights - values).to(at::kDouble).square() * task.row_weights.unsqueeze(1) * task.column_weights / 2;
}

bool decodes_to_its_values(const EntropyRounded& rounded) {
  const Tensor decoded = decode(rounded.encoded);
  return decoded.isfinite().all().item<bool>() &&
         to_number((decoded - rounded.values).abs().max()) <= 1e-5 * to_number(decoded.abs().max());
}

/// Rows and columns that differ in width and in importance, as a model's do.
RoundingTask uneven_task(int64_t rows, int64_t columns, uint64_t seed) {
  Random random(seed);
  const auto spread = [&](int64_t count, double octaves) { return (random.normal({count}) * octaves).exp2(); };
  const Tensor row_widths = spread(rows, 0.4).unsqueeze(1);
  const Tensor column_widths = spread(columns, 0.2);
  return {.weights = random.normal({rows, columns}) * row_widths * column_widths,
          .row_weights = spread(rows, 1),
          .column_weights = spread(columns, 0.7)};
}

Tensor with_components(const Tensor& weights, int64_t rank, double strength) {
  Random random(9);
  const Tensor left = random.normal({weights.size(0), rank});
  return weights + (strength * left.mm(random.normal({rank, weights.size(1)})));
}

TEST(EntropyGrid, ComesNearTheGaussianBound) {
  const RoundingTask task = even_task(Random(1).normal({1024, 128}));
  for (const double bits : {1.0, 1.5, 2.0, 3.0, 4.25, 8.0}) {
    const EntropyRounded rounded = round_entropy(task, loss_for_bits(bits));
    const double error = to_number((task.weights - rounded.values).square().mean() / task.weights.square().mean());
    // Scalar rounding with an ideal entropy code is 0.25 bit above it.
    EXPECT_LT(rounded.bits() + (std::log2(error) / 2), 0.06) << bits;
    EXPECT_NEAR(error / 2 / loss_for_bits(bits), 1, 0.06) << bits;
    EXPECT_TRUE(decode(rounded.encoded).equal(rounded.values));
  }
}

TEST(EntropyGrid, EveryRowAndColumnAddsTheSameLoss) {
  const RoundingTask task = uneven_task(512, 512, 2);
  const Tensor ratios = losses(task, round_entropy(task, loss_for_bits(4)).values) / loss_for_bits(4);
  EXPECT_NEAR(to_number(ratios.mean()), 1, 0.03);
  EXPECT_LT(to_number((ratios.mean(0) - 1).abs().max()), 0.4);
  // The trellis has fewer paths to choose from at the top of a column, and more at the bottom.
  EXPECT_LT(to_number((ratios.mean(1).slice(0, 16, -16) - 1).abs().max()), 0.4);
}

TEST(EntropyGrid, RowsThatDoNotMatterCostNothingAndHarmNoOthers) {
  RoundingTask task = even_task(Random(3).normal({1024, 256}));
  task.row_weights.slice(0, 0, 1024, 2).fill_(1e-6);
  const EntropyRounded rounded = round_entropy(task, loss_for_bits(3));
  EXPECT_EQ(to_number(rounded.values.slice(0, 0, 1024, 2).abs().max()), 0);
  const double error = to_number((task.weights - rounded.values).slice(0, 1, 1024, 2).square().mean());
  EXPECT_LT((2 * rounded.bits()) + (std::log2(error) / 2), 0.075);  // above the bound, for each weight that matters
}

TEST(EntropyGrid, HeavyTailsAreCodedNearTheirEntropy) {
  Random random(4);
  const Tensor signs = random.normal({512, 256}).sign();
  const RoundingTask task = even_task((1 - random.uniform({512, 256})).log() * signs);  // Laplace, of scale 1
  const EntropyRounded rounded = round_entropy(task, loss_for_bits(4));
  const double error = to_number((task.weights - rounded.values).square().mean());
  const double bound = std::log2(2 * std::numbers::e) - (std::log2(2 * std::numbers::pi * std::numbers::e * error) / 2);
  EXPECT_LT(rounded.bits() - bound, 0.085);
}

TEST(EntropyGrid, OutliersAreKeptAndCostLittle) {
  RoundingTask task = even_task(Random(5).normal({256, 256}));
  const double plain_bits = round_entropy(task, loss_for_bits(3)).bits();
  task.weights.diagonal().slice(0, 0, 256, 32).copy_(at::tensor({30.F, -50.F, 1e2F, -3e2F, 1e3F, -1e4F, 1e4F, 1e5F}));
  const EntropyRounded rounded = round_entropy(task, loss_for_bits(3));
  EXPECT_LT(to_number((task.weights - decode(rounded.encoded)).abs().max()), 1);
  EXPECT_LT(rounded.bits(), plain_bits + 0.25);
}

TEST(EntropyGrid, TheSizeDoesNotDependOnTheMagnitude) {
  const Tensor weights = with_components(Random(6).normal({96, 64}), 2, 1);
  for (const int64_t rank : {0, 2}) {
    const double bits = round_entropy(even_task(weights), loss_for_bits(4), rank).bits();
    for (const double scale : {1e-28, 1e-10, 1e10, 1e30}) {
      const RoundingTask task = even_task(weights * scale);
      const double loss = loss_for_bits(4) * scale * scale;
      const EntropyRounded rounded = round_entropy(task, loss, rank);
      EXPECT_NEAR(rounded.bits(), bits, 0.05) << scale;
      EXPECT_NEAR(to_number(losses(task, decode(rounded.encoded)).mean()) / loss, 1, 0.15) << scale;
    }
  }
}

TEST(EntropyGrid, DegenerateWeightsRoundTripAtAnyLoss) {
  Random random(7);
  const Tensor normal = random.normal({40, 36});
  const Tensor wild =
      (normal.to(at::kDouble) * ((random.uniform({40, 36}).to(at::kDouble) * 232) - 133).exp2()).to(at::kFloat);
  for (const Tensor& weights : {at::zeros({40, 36}), at::ones({40, 36}), at::eye(40, 36), normal * 1e-40, wild,
                                normal * (random.uniform({40, 1}) < 0.2), normal * (random.uniform({36}) < 0.2)}) {
    const RoundingTask task = even_task(weights);
    for (const double loss : {1e-100, 1e-12, 1e-3, 1e100}) {
      for (const int64_t rank : {0, 3}) {
        const EntropyRounded rounded = round_entropy(task, loss, rank);
        EXPECT_TRUE(decodes_to_its_values(rounded)) << loss << " " << rank;
        const double allowed = (8 * std::sqrt(2 * loss)) + (1e-5 * to_number(weights.abs().max())) + 1e-33;
        EXPECT_LE(to_number((weights - rounded.values).abs().max()), allowed) << loss << " " << rank;
      }
    }
    const EntropyForecast forecast = forecast_entropy(task, true);
    EXPECT_TRUE(std::ranges::is_sorted(forecast.bytes, std::greater()));
    EXPECT_TRUE(std::isfinite(forecast.bytes_at(1e-3)));
  }
}

RC_GTEST_PROP(EntropyGrid, AnyShapeAndTilingRoundTrips, (uint32_t seed)) {
  const auto rows = *rc::gen::element<int64_t>(1, 2, 7, 65, 130);
  const auto columns = *rc::gen::element<int64_t>(1, 3, 32, 33, 70);
  const auto rank = *rc::gen::element<int64_t>(0, 0, 1, 5);
  const double loss = loss_for_bits(*rc::gen::inRange(-2, 14));
  const RoundingTask task = uneven_task(rows, columns, seed);
  const EntropyRounded rounded = round_entropy(task, loss, rank, 64);
  RC_ASSERT(decodes_to_its_values(rounded));
  RC_ASSERT(to_number(losses(task, rounded.values).median()) < 60 * loss);
}

TEST(EntropyGrid, TilesMayCrossBlocks) {
  const RoundingTask task = uneven_task(2100, 40, 8);
  const EntropyRounded whole = round_entropy(task, loss_for_bits(3));
  const EntropyRounded tiled = round_entropy(task, loss_for_bits(3), 0, 448);
  EXPECT_TRUE(decode(tiled.encoded).equal(tiled.values));
  EXPECT_NEAR(to_number(losses(task, tiled.values).mean() / losses(task, whole.values).mean()), 1, 0.03);
}

TEST(EntropyGrid, FeedsErrorsWithinATile) {
  Random random(10);
  const RoundingTask task = even_task(random.normal({512, 16}));
  const Tensor feedback = at::eye(16) + (random.normal({16, 16}) * 0.3).triu(1);
  const Tensor target = task.weights.t().contiguous();
  const Tensor values = entropy_grid(loss_for_bits(5), 0)
                            ->start(task)
                            ->round({.target = target,
                                     .feedback = feedback,
                                     .pivots = task.column_weights,
                                     .columns = at::arange(16),
                                     .rows = at::arange(512)});
  EXPECT_NEAR(to_number(feedback.t().mm(target - values).square().mean()) / 2 / loss_for_bits(5), 1, 0.06);
}

TEST(EntropyForecast, FindsPlantedComponentsWhichThenSaveBits) {
  const Tensor noise = Random(11).normal({384, 256});
  EXPECT_EQ(forecast_entropy(even_task(noise), true).rank, 0);
  const RoundingTask task = even_task(with_components(noise, 6, 0.7));
  EXPECT_EQ(forecast_entropy(task, false).rank, 0);
  const EntropyForecast forecast = forecast_entropy(task, true);
  EXPECT_EQ(forecast.rank, 6);
  const EntropyRounded rounded = round_entropy(task, loss_for_bits(3), forecast.rank);
  // They hold three quarters of the variance: a bit a weight, less about 3 bits for each of their own entries.
  EXPECT_LT(rounded.bits(), round_entropy(task, loss_for_bits(3)).bits() - 0.7);
  EXPECT_NEAR(to_number(losses(task, decode(rounded.encoded)).mean()) / loss_for_bits(3), 1, 0.04);
  EXPECT_NEAR(forecast.bytes_at(loss_for_bits(3)) * 8 / (384 * 256), rounded.bits(), 0.03);
}

TEST(EntropyForecast, PredictsTheSizeOverTheWholeRange) {
  const RoundingTask task = uneven_task(384, 256, 12);
  const EntropyForecast forecast = forecast_entropy(task, true);
  const double per_weight = 8.0 / (384 * 256);
  for (const double bits : {2.5, 3.3, 4.25, 6.0, 9.0}) {
    EXPECT_NEAR(forecast.bytes_at(loss_for_bits(bits)) * per_weight, round_entropy(task, loss_for_bits(bits)).bits(),
                0.025)
        << bits;
  }
  EXPECT_GT(forecast.bytes.front() * per_weight, 10);
  EXPECT_TRUE(std::ranges::is_sorted(forecast.bytes, std::greater()));
  const double last_loss = std::exp2(forecast.first_log_loss + static_cast<double>(forecast.bytes.size() - 1));
  EXPECT_EQ(to_number(round_entropy(task, last_loss).values.abs().max()), 0);
  EXPECT_EQ(forecast.bytes_at(1e300), forecast.bytes.back());
}

}  // namespace
}  // namespace chmc::test
