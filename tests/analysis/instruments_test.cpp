#include <ATen/ops/linalg_qr.h>
#include <ATen/ops/linalg_svdvals.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "analysis/cache_rounding.h"
#include "analysis/geometry.h"
#include "analysis/instruments.h"
#include "analysis/topology.h"
#include "base/product.h"
#include "base/random.h"

namespace chmc {
namespace {

/// [size, count] with orthonormal columns, each of mean 0.
Tensor axes(int64_t size, int64_t count, uint64_t seed) {
  return std::get<0>(at::linalg_qr(centred(Random(seed).normal({size, count})))).contiguous();
}

double figure(const Json& result, const char* key) { return result.at(key); }

TEST(Spectrum, FindsAPlantedRank) {
  const Tensor matrix = axes(40, 7, 1).mm(axes(90, 7, 2).t());
  for (const Tensor& either : {matrix, matrix.t()}) {
    EXPECT_EQ(measure_spectrum(either)["d90"], 7);
    EXPECT_NEAR(figure(measure_spectrum(either), "effective_rank"), 7, 1e-4);
  }
  // The shares are 16, 4 and 1 in 21.
  EXPECT_EQ(measure_spectrum(at::tensor({4.0, 1.0, 2.0}).diag())["d90"], 2);
  EXPECT_EQ(measure_spectrum(at::zeros({4, 4}))["d90"], 0);
}

TEST(Spectrum, AgreesWithAnSvdOnEitherArithmeticAndBesideAHugeRow) {
  const Tensor matrix = Random(1).normal({300, 40}) * at::arange(40);
  matrix[0].mul_(30);
  const Tensor energies = at::linalg_svdvals(matrix.to(at::kDouble)).square();
  const Tensor shares = energies / energies.sum();
  for (const bool fast : {true, false}) {
    allow_fixed_point(fast);
    for (const double size : {1e-20, 1.0, 1e20}) {
      EXPECT_NEAR(figure(measure_spectrum(matrix * size), "effective_rank"),
                  std::exp(-to_number(shares.xlogy(shares).sum())), 2e-3);
    }
  }
}

TEST(Cone, FindsAFirstTokenThatDwarfsTheRest) {
  // Two sequences of 21 tokens: a sink, and 20 that spread evenly over five axes.
  const Tensor basis = axes(16, 6, 1).t();
  const Tensor rest = axes(40, 5, 2).mm(basis.slice(0, 1)).view({2, 20, 16});
  BlockView block{.pre = at::cat({(basis[0] * 100).repeat({2, 1, 1}), rest}, 1), .sample = at::arange(42)};
  const Json row = all_instruments()[0].of_block(block);
  EXPECT_EQ(row["pre"]["d90"], 1);
  EXPECT_EQ(row["pre"]["d90_without_first"], 5);
  EXPECT_NEAR(figure(row["pre"], "top3_share_without_first"), 0.6, 1e-3);
  EXPECT_EQ(row["projection"].size(), 42);
  EXPECT_EQ(row["projection_without_first"].size(), 40);
}

TEST(Cone, FindsAPlantedSubspaceBesideALargeMean) {
  for (const int64_t tokens : {20, 200}) {
    const Tensor coordinates = axes(tokens, 4, 1) * at::tensor({5.0F, 4.0F, 3.0F, 2.0F});
    const Tensor cloud = coordinates.mm(axes(50, 4, 2).t()) + 0.5;
    const Json cone = measure_cone(cloud);
    EXPECT_EQ(cone["d90"], 3);
    EXPECT_NEAR(figure(cone, "top3_share"), 50.0 / 54, 1e-5);

    const Tensor directions = cloud / cloud.norm(2, {1}, true);
    EXPECT_NEAR(
        figure(cone, "mean_cosine"),
        to_number(directions.mm(directions.t()).triu(1).sum()) / (static_cast<double>(tokens * (tokens - 1)) / 2),
        1e-5);
    const Json point = project(Components(cloud), cloud)[5];
    ASSERT_EQ(point.size(), 3);
    for (int axis = 0; axis < 3; ++axis) {
      EXPECT_NEAR(std::abs(point[axis].get<double>()), to_number(coordinates[5][axis].abs()), 1e-4);
    }
  }
  EXPECT_EQ(project(Components(at::ones({20, 8})), at::ones({1, 8})), Json::parse("[[0, 0, 0]]"));
}

TEST(BlockDrift, TellsADriftAlongTheConeFromOneAcrossIt) {
  const Tensor basis = axes(128, 100, 1);
  const Tensor pre = (axes(300, 40, 2) * at::arange(40, 0, -1)).mm(basis.slice(1, 0, 40).t());
  const auto drift_in = [&](int64_t first, int64_t count) {
    const Tensor sizes = at::arange(count, at::kFloat).mul(-1e-3).add(1);
    return measure_block_drift(Components(pre),
                               pre + (axes(300, count, 3) * sizes).mm(basis.narrow(1, first, count).t()));
  };
  const Json along = drift_in(2, 3);
  EXPECT_EQ(along["d90"], 3);
  EXPECT_NEAR(figure(along, "cap30"), 1, 1e-3);
  EXPECT_NEAR(figure(along, "overlap"), 1, 1e-3);
  EXPECT_EQ(along["verdict"], "pass");

  const Json across = drift_in(28, 4);
  EXPECT_NEAR(figure(across, "cap30"), 0.5, 1e-2);
  EXPECT_NEAR(figure(across, "overlap"), 0, 1e-3);
  EXPECT_EQ(across["verdict"], "stop");
  EXPECT_EQ(drift_in(0, 45)["verdict"], "marginal");
  EXPECT_EQ(drift_in(0, 100)["verdict"], "stop");
  EXPECT_EQ(measure_block_drift(Components(pre), pre)["verdict"], "no drift");
  EXPECT_NEAR(figure(measure_block_drift(Components(pre), pre * 1.25), "relative_size"), 0.25, 1e-5);
}

TEST(LayerDrift, AgreesWithAnSvdOfTheWholeError) {
  allow_fixed_point(false);
  Random random(1);
  const Tensor inputs = random.normal({100, 24}) + 1;
  for (const int64_t outputs : {10, 60}) {
    const Tensor weights = random.normal({outputs, 24});
    const Tensor error = random.normal({outputs, 24}) * 0.1;
    const Tensor drift = inputs.mm(error.t());
    const Tensor energies = at::linalg_svdvals(drift - drift.mean(0)).square();
    const Tensor shares = energies / energies.sum();
    const Tensor exact = inputs.mm(weights.t());
    const Json result = measure_layer_drift(inputs, exact, error);
    EXPECT_NEAR(figure(result, "effective_rank"), std::exp(-to_number(shares.xlogy(shares).sum())), 1e-2);
    EXPECT_NEAR(figure(result, "relative_size"), to_number(drift.norm() / exact.norm()), 1e-5);
    EXPECT_EQ(measure_layer_drift(inputs, exact, error[0].repeat({outputs, 1}))["d90"], 1);
  }
}

Tensor circle(int64_t points) {
  const Tensor angles = at::arange(points, at::kDouble) * (2 * std::numbers::pi / static_cast<double>(points));
  return at::stack({angles.cos(), angles.sin()}, 1);
}

TEST(Topology, FindsTheLoopOfACircle) {
  // With every pair joined, the loop closes with the side of the polygon and is filled by the inscribed triangle.
  const Json topology = measure_topology(circle(30));
  const double side = 2 * std::sin(std::numbers::pi / 30);
  EXPECT_NEAR(figure(topology, "epsilon"), side, 1e-9);
  EXPECT_EQ(topology["h0"].size(), 29);
  const auto loop = topology["h1"].at(0).get<Interval>();
  EXPECT_NEAR(loop.first, side, 1e-9);
  EXPECT_NEAR(loop.second, std::numbers::sqrt3, 1e-9);
}

TEST(Topology, CountsPiecesAndLoopsAtTheMedianDistance) {
  // Two rings, with steps below 0.1, beside more points than they have on a line with steps of 0.25.
  const Tensor line = at::stack({at::arange(301, at::kDouble) / 4, at::full({301}, 10, at::kDouble)}, 1);
  const Json topology = measure_topology(at::cat({circle(100), circle(100) - 10, line}));
  EXPECT_EQ(topology["epsilon"], 0.25);
  EXPECT_EQ(topology["b0"], 3);
  EXPECT_EQ(topology["b1"], 2);
  EXPECT_EQ(topology["h0"].size(), 64);
}

/// Tries every partner, and the diagonal, for the first interval.
double every_matching(Diagram first, const Diagram& second) {
  if (first.empty()) return second.empty() ? 0 : every_matching(second, {});
  const auto [birth, death] = first.back();
  first.pop_back();
  double least = ((death - birth) / 2) + every_matching(first, second);
  for (size_t index = 0; index < second.size(); ++index) {
    Diagram rest = second;
    rest.erase(rest.begin() + static_cast<int64_t>(index));
    const double cost = std::max(std::abs(birth - second[index].first), std::abs(death - second[index].second));
    least = std::min(least, cost + every_matching(first, rest));
  }
  return least;
}

RC_GTEST_PROP(Topology, WassersteinIsTheCheapestMatching, ()) {
  const auto any_below = [](int limit) { return *rc::gen::resize(100, rc::gen::inRange(0, limit)); };
  const auto any_diagram = [&] {
    Diagram diagram(any_below(7));
    for (auto& [birth, death] : diagram) {
      birth = any_below(20);
      death = birth + any_below(30);
    }
    return diagram;
  };
  const Diagram first = any_diagram();
  const Diagram second = any_diagram();
  RC_ASSERT(wasserstein(first, second) == every_matching(first, second));
}

double distortion(const CacheFilter& filter, const Tensor& vectors) {
  return to_number((filter(vectors) - vectors).square().sum() / vectors.square().sum());
}

TEST(CacheRounding, TurboQuantReachesTheGaussianDistortionDespiteOutliers) {
  Tensor vectors = Random(1).normal({2, 2, 100, 128});
  vectors.slice(3, 0, 16).mul_(10);
  // Max (1960), table I.
  for (const auto& [bits, published] : {std::pair(2, 0.1175), {3, 0.03454}, {4, 0.009497}}) {
    const double reached = distortion(turboquant(bits, 128, at::kCPU), vectors);
    EXPECT_NEAR(reached, published, 0.15 * published);
    EXPECT_GT(distortion(plain_rounding(bits), vectors), 2 * reached);
  }
}

TEST(CacheRounding, QjlRemovesTheBiasOfInnerProducts) {
  const Tensor vectors = Random(1).normal({400, 128});
  const auto kept = [&](const CacheFilter& filter) {
    return to_number((filter(vectors) * vectors).sum() / vectors.square().sum());
  };
  EXPECT_NEAR(kept(turboquant(1, 128, at::kCPU)), 2 / std::numbers::pi, 0.01);
  EXPECT_NEAR(kept(turboquant_with_qjl(2, 128, at::kCPU)), 1, 0.01);
}

TEST(CacheRounding, PlainRoundingTakesEvenSteps) {
  EXPECT_TRUE(plain_rounding(2)(at::tensor({-1.0F, 0.4F, 2.9F, 5.0F})).equal(at::tensor({-1.0F, 1.0F, 3.0F, 5.0F})));
  for (const CacheFilter& filter :
       {plain_rounding(2), turboquant(2, 8, at::kCPU), turboquant_with_qjl(2, 8, at::kCPU)}) {
    EXPECT_TRUE(filter(at::zeros({1, 8})).equal(at::zeros({1, 8})));
  }
}

}  // namespace
}  // namespace chmc
