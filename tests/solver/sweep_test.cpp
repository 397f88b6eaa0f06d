#include "solver/sweep.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <numeric>

#include "base/random.h"
#include "solver/solver.h"

namespace chmc {
namespace {

using Matrix = Eigen::MatrixXd;

Matrix to_eigen(const Tensor& tensor) {
  const Tensor columns = tensor.to(at::kDouble).t().contiguous();
  return Eigen::Map<const Matrix>(columns.data_ptr<double>(), tensor.size(0), tensor.size(1));
}

/// Correlated inputs of unequal energy.
Tensor covariance_of(int64_t width, Random& random) {
  const Tensor mixing = at::eye(width) + random.normal({width, 6}).mm(random.normal({6, width})) * 0.3;
  const Tensor inputs = random.normal({4 * width, width}).mm(mixing) * (random.uniform({width}) + 0.5);
  return inputs.t().mm(inputs) / inputs.size(0);
}

double as_half(double value) { return static_cast<float>(at::Half(static_cast<float>(value))); }

/// GPTQ as its paper has it: a column at a time, on the Cholesky factor of the inverse, in fp64.
/// `round(weights, j)` gives column j's values from the weights as they stand, both in the sweep's order.
template <typename Round>
Matrix plain_gptq(const Matrix& original, Matrix covariance, double damping, const std::vector<int>& order,
                  Round round) {
  covariance.diagonal().array() += damping * covariance.diagonal().mean();
  const Matrix ordered = covariance(order, order);
  const Matrix inverse = ordered.llt().solve(Matrix::Identity(ordered.rows(), ordered.cols()));
  const Matrix upper = inverse.llt().matrixU();
  Matrix weights = original(Eigen::placeholders::all, order);
  Matrix result = original;
  for (Eigen::Index j = 0; j < weights.cols(); ++j) {
    result.col(order[j]) = round(weights, j);
    const Eigen::VectorXd error = (weights.col(j) - result.col(order[j])) / upper(j, j);
    for (Eigen::Index k = j + 1; k < weights.cols(); ++k) weights.col(k) -= error * upper(j, k);
  }
  return result;
}

std::vector<int> natural(int64_t count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// A tie that fp32 and fp64 break differently changes the rest of its group of rows, so a few may differ.
double share_equal(const Tensor& ours, const Matrix& theirs) {
  return ((to_eigen(ours) - theirs).array().abs() < 1e-5).cast<double>().mean();
}

double true_loss(const Tensor& error, const Tensor& rows, const Tensor& columns) {
  return to_number((rows.mm(error).mm(columns) * error).sum()) / 2;
}

Swept solve(const Tensor& weights, const Tensor& covariance, const Grid& grid, const SolverOptions& options,
            int64_t rank = 0) {
  const InputStatistics input{.covariance = covariance, .mean = at::ones({weights.size(1)}), .tokens = 1000};
  return Solver(input, {grid.tiling().group}, options)
      .solve(weights, Metric::diagonal(at::ones({weights.size(0)})), grid, rank);
}

TEST(Sweep, TheStudysGridAgreesWithAPlainColumnSweep) {
  Random random(1);
  const Tensor weights = random.normal({40, 75});
  const Tensor covariance = covariance_of(75, random);
  const Matrix plain_covariance = to_eigen(covariance);
  std::vector<int> order = natural(75);
  std::ranges::sort(order, {}, [&](int j) { return -plain_covariance(j, j); });
  const Matrix expected =
      plain_gptq(to_eigen(weights), plain_covariance, 0.05, order, [](const Matrix& now, Eigen::Index j) {
        Eigen::VectorXd column = now.col(j);
        for (Eigen::Index first = 0; first < column.size(); first += 16) {
          auto group = column.segment(first, std::min<Eigen::Index>(16, column.size() - first));
          const double scale = as_half(group.cwiseAbs().maxCoeff() / 7);
          group = (group / scale).array().round().min(7).max(-7) * scale;
        }
        return column;
      });
  const Swept swept = solve(weights, covariance, *find_grid("column4-g16"), {.regulariser = {.damping = 0.05}});
  EXPECT_GT(share_equal(decode(swept.encoded), expected), 0.99);
}

TEST(Sweep, GroupsAlongTheInputsAgreeWithPlainGptq) {
  Random random(2);
  const Tensor weights = random.normal({37, 80});
  const Tensor covariance = covariance_of(80, random);
  Eigen::ArrayXd scales;
  const Matrix expected =
      plain_gptq(to_eigen(weights), to_eigen(covariance), 0.01, natural(80), [&](const Matrix& now, Eigen::Index j) {
        if (j % 32 == 0) {
          scales = (now.middleCols(j, std::min<Eigen::Index>(32, 80 - j)).cwiseAbs().rowwise().maxCoeff() * 2 / 15)
                       .unaryExpr(&as_half);
        }
        return Eigen::VectorXd((now.col(j).array() / scales).round().min(7).max(-8) * scales);
      });
  const GridPtr grid = find_grid("ragged4-g32", at::kHalf, {.candidates = 1, .signed_scales = false});
  const Swept swept = solve(weights, covariance, *grid, {.regulariser = {.damping = 0.01}, .reorder = false});
  EXPECT_GT(share_equal(decode(swept.encoded), expected), 0.97);
}

// The factorisation then takes two blocks, and the sweep several stretches. Only if both are right is the loss of the
// stored weights the sum of each one's own rounding error times its pivot.
TEST(Sweep, FeedsEveryErrorThroughAWideMatrix) {
  constexpr int64_t kWidth = 2600;
  Random random(7);
  const Tensor common = random.normal({kWidth, 300}) * 0.2;
  const Tensor covariance = (random.uniform({kWidth}) + 0.5).diag().addmm(common, common.t());
  const Tensor weights = random.normal({16, kWidth});
  const Swept swept = solve(weights, covariance, *find_grid("ragged4-g48"), {});
  const double loss = true_loss(weights - decode(swept.encoded), at::eye(16), covariance);
  EXPECT_NEAR(swept.loss / loss, 1, 1e-3);
  const Tensor nearest = decode(round_to_nearest(weights, *find_grid("ragged4-g48")).encoded);
  EXPECT_LT(loss, 0.5 * true_loss(weights - nearest, at::eye(16), covariance));
}

TEST(Sweep, ReportsTheLossOfWhatItStores) {
  Random random(3);
  const Tensor weights = random.normal({128, 256});
  const Tensor covariance = covariance_of(256, random) + at::eye(256);  // It must factor without damping.
  const Tensor importance = random.uniform({128}) + 0.1;
  for (const char* name : {"int4-g64", "int3-row", "Q4_1", "IQ4_XS", "Q2_K", "Q6_K", "lloyd4-g128"}) {
    const GridPtr grid = find_grid(name, at::kBFloat16);
    const Metric columns = factor(covariance, {}, falling_order(covariance.diagonal(), {grid->tiling().group})).metric;
    const Swept swept = sweep(weights, columns, Metric::diagonal(importance), *grid);
    EXPECT_EQ(swept.encoded.bytes(), grid->bytes(128, 256)) << name;
    EXPECT_NEAR(swept.loss / true_loss(weights - decode(swept.encoded), importance.diag(), covariance), 1, 1e-2)
        << name;
  }
}

TEST(Sweep, FeedingErrorsAcrossRowsLowersTheTwoSidedLoss) {
  Random random(4);
  const Tensor weights = random.normal({256, 128});
  const Tensor inputs = covariance_of(128, random);
  const Tensor gradients = covariance_of(256, random);
  const GridPtr grid = find_grid("int4-g64");
  const Metric columns = factor(inputs, {}, falling_order(inputs.diagonal(), {64})).metric;
  const auto loss = [&](const Metric& rows) {
    return true_loss(weights - decode(sweep(weights, columns, rows, *grid).encoded), gradients, inputs);
  };
  EXPECT_LT(loss(row_metric(gradients, 0.01, /*reorder=*/true)), 0.5 * loss(Metric::diagonal(gradients.diagonal())));
}

TEST(Sweep, MoreCandidatesLoseLess) {
  Random random(5);
  const Tensor weights = random.normal({128, 128});
  const Tensor covariance = covariance_of(128, random);
  const auto loss = [&](int candidates) {
    return solve(weights, covariance, *find_grid("int4-g32", at::kHalf, {.candidates = candidates}),
                 {.regulariser = {.damping = 0.01}})
        .loss;
  };
  EXPECT_LT(loss(8), 0.9 * loss(1));
  EXPECT_LT(loss(128), 0.9 * loss(8));
}

TEST(Solver, APlantedRankGoesIntoTheFactors) {
  Random random(6);
  const Tensor noise = random.normal({96, 64}) * 0.01;
  const Tensor weights = random.normal({96, 2}).mm(random.normal({2, 64})) + noise;
  const Tensor covariance = covariance_of(64, random);
  for (const bool rotate : {false, true}) {
    const Swept swept =
        solve(weights, covariance, *find_grid("column4-g128"), {.regulariser = {.damping = 0.05}, .rotate = rotate}, 2);
    EXPECT_LT(to_number((weights - decode(swept.encoded)).norm()), 0.3 * to_number(noise.norm()));
  }
}

TEST(Solver, ASingularCovarianceIsDampedUntilItFactors) {
  const Tensor inputs = Random(7).normal({5, 64});
  const Solver solver({.covariance = inputs.t().mm(inputs), .tokens = 5}, {}, {});
  EXPECT_GT(solver.damping(), 0);
  EXPECT_TRUE(solver.feeds_errors());
  EXPECT_GT(to_number(solver.pivots().min()), 0);
}

RC_GTEST_PROP(Metric, DividesByTheRegularisedCovariance, (uint8_t seed)) {
  const int64_t width = *rc::gen::inRange(1, 70);
  Random random(seed);
  const Tensor covariance = covariance_of(width, random);
  const Regulariser regulariser{.shrinkage = 0.1, .damping = 0.01};
  const Metric metric = factor(covariance, regulariser, falling_order(covariance.diagonal(), {4, 16})).metric;
  const Tensor regularised =
      covariance + ((0.1 * covariance.diagonal()) + (0.01 * covariance.diagonal().mean())).diag();
  const Tensor rows = random.normal({3, width});
  RC_ASSERT(metric.divide(rows).mm(regularised).allclose(rows, 1e-3, 1e-3));
}

RC_GTEST_PROP(Moments, EqualThePlainProduct, (uint8_t seed)) {
  const int64_t width = *rc::gen::inRange(1, 300);
  const Tensor inputs = Random(seed).normal({20, width});
  Moments moments(width, inputs.options());
  for (const Tensor& part : inputs.split(7)) moments.add(part);
  RC_ASSERT(std::move(moments).finish().covariance.allclose(inputs.t().mm(inputs) / 20, 1e-4, 1e-5));
}

}  // namespace
}  // namespace chmc
