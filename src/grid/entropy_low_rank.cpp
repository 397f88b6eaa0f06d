#include "grid/entropy_low_rank.h"

#include <ATen/ops/linalg_solve.h>
#include <ATen/ops/linalg_vector_norm.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/svd.h"
#include "grid/entropy_rounder.h"

namespace chmc::entropy {
namespace {

// A rank of 64 takes the decoder about as long as the entropy code does.
constexpr std::array<int64_t, 12> kRanks{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64};
constexpr int kPowerIterations = 2;
constexpr uint64_t kSeed = 0;
/// Less than this, in bits a weight, is not worth the time.
constexpr double kLeastSaving = 0.002;
/// The most that the factors may narrow a row or a column, as an exponent. Beyond it fp32 would not do.
constexpr double kMaxNarrowing = 8 * 8;

Tensor divided(const Tensor& matrix, const Profile& scales) {
  return (matrix / sizes_of(scales.rows).unsqueeze(1)).div_(sizes_of(scales.columns));
}

Svd leading(const Svd& svd, int64_t rank) {
  return {.left = svd.left.narrow(1, 0, rank),
          .values = svd.values.narrow(0, 0, rank),
          .right = svd.right.narrow(0, 0, rank)};
}

/// By how much the factors' own rounding widens each line: its variance grows by the line's leverage.
std::vector<double> rounding_growth(const Tensor& orthonormal) {
  return exponents_of((orthonormal.square().sum(1) + 1).sqrt());
}

/// [lines]: the share of each line's `energies` that the components leave.
Tensor share_left(const Tensor& energies, const Tensor& orthonormal, const Tensor& values) {
  return (1 - (orthonormal.square().mv(values.square()) / energies.clamp_min(1e-6)))
      .clamp_min(std::exp2(-kMaxNarrowing / 4));
}

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

/// The scale at which an error starts to cost: the width, or where a line is rounded to zero, the allowed noise.
Profile error_scales(const Profile& widths, const Profile& noise) {
  const auto raise = [](std::vector<double>& own, const std::vector<double>& floor, double crossing_level) {
    for (size_t line = 0; line < own.size(); ++line) own[line] = std::max(own[line], floor[line] - crossing_level);
  };
  Profile scales = widths;
  raise(scales.rows, noise.rows, median(sum_of(scales.columns, noise.columns, -1)));
  raise(scales.columns, noise.columns, median(sum_of(scales.rows, noise.rows, -1)));
  return scales;
}

/// Components of the matrix divided by `scales`, and the widths of what they leave.
struct Analysis {
  Profile scales;
  Svd svd;
  Profile widths;
};

/// Factor analysis: the best components depend on the widths of what they leave, so the two are fitted in turn.
Analysis analyse(const Tensor& matrix, const Profile& noise, int64_t rank) {
  constexpr int kRounds = 3;
  const int64_t tracked = std::min({rank + 8, matrix.size(0), matrix.size(1)});
  const Profile whole = fit_widths(matrix).widths;
  const auto not_far_below = [](std::vector<double> widths, const std::vector<double>& before) {
    for (size_t line = 0; line < widths.size(); ++line)
      widths[line] = std::max(widths[line], before[line] - kMaxNarrowing);
    return widths;
  };
  Analysis analysis{.widths = whole};
  for (int round = 0; round < kRounds; ++round) {
    const Profile last = std::exchange(analysis.scales, error_scales(analysis.widths, noise));
    const Tensor even = divided(matrix, analysis.scales);
    analysis.svd =
        round == 0
            ? randomized_svd(even, tracked, kPowerIterations, kSeed)
            : refined_svd(even, (analysis.svd.right * sizes_of(sum_of(last.columns, analysis.scales.columns, -1))).t());
    const Svd kept = leading(analysis.svd, rank);
    const Profile left = fit_widths(even.addmm_(kept.left * kept.values, kept.right, 1, -1)).widths;
    analysis.widths = {
        .rows = not_far_below(sum_of(sum_of(left.rows, analysis.scales.rows), rounding_growth(kept.left)), whole.rows),
        .columns = not_far_below(sum_of(sum_of(left.columns, analysis.scales.columns), rounding_growth(kept.right.t())),
                                 whole.columns)};
  }
  analysis.svd = leading(analysis.svd, rank);
  return analysis;
}

struct CodedFactor {
  Plane plane;
  Tensor values;  // [lines, rank], as the decoder multiplies them
};

/// Codes a factor of the matrix divided by `scales`, to be multiplied by the widths of `lines` instead. `weights` are
/// the squared lengths of the other factor's columns: the best error is the one that adds as much as one more line.
CodedFactor code_factor(const Tensor& factor, const Tensor& weights, const std::vector<double>& scales,
                        const Lines& lines) {
  const Profile noise{.rows = sum_of(scales, {lines.widths.begin(), lines.widths.end()}, -1),
                      .columns = exponents_of(weights.rsqrt())};
  const Tensor stored = (factor * sizes_of(noise.rows).unsqueeze(1)).contiguous();
  PlaneRounder rounder(choose_scales(fit_widths(stored).widths, noise, 0), stored);
  const Tensor values = rounder.round({.target = stored.t().contiguous(),
                                       .feedback = at::eye(factor.size(1)),
                                       .columns = at::arange(factor.size(1)),
                                       .rows = at::arange(factor.size(0))});
  return {.plane = rounder.plane(), .values = values.t() * lines.width_sizes()};
}

}  // namespace

double factor_bits(const RankChoice& choice, double noise) {
  constexpr double kFixedBits = 600;
  constexpr double kComponentBits = 60;
  double bits = choice.energies.empty() ? 0 : kFixedBits;
  for (const double energy : choice.energies) {
    bits += kComponentBits;
    for (const size_t lines : {choice.widths.rows.size(), choice.widths.columns.size()}) {
      const auto count = static_cast<double>(lines);
      bits += count * expected_bits(energy / count / std::max(noise, 1.0), 0);
    }
  }
  return bits;
}

RankChoice choose_rank(const Tensor& matrix, const Profile& widths) {
  RankChoice best{.widths = widths};
  const int64_t most = std::min({kRanks.back(), matrix.size(0) / 4, matrix.size(1) / 4});
  if (most == 0) return best;
  const Tensor even = divided(matrix, widths).clamp_(-kOutlierWidths, kOutlierWidths);
  const Svd svd = randomized_svd(even, most, kPowerIterations, kSeed);
  const Tensor row_energies = at::linalg_vector_norm(even, 2, 1).square();
  const Tensor column_energies = even.square_().sum(0);
  const auto count = static_cast<double>(matrix.numel());
  double best_saving = kLeastSaving;
  for (const int64_t rank : kRanks) {
    if (rank > most) break;
    const Svd kept = leading(svd, rank);
    const Tensor row_shares = share_left(row_energies, kept.left, kept.values);
    const Tensor column_shares = share_left(column_energies, kept.right.t(), kept.values);
    const double share = to_number(row_shares.mean());  // which both of those hold
    const Profile change{
        .rows = sum_of(exponents_of(row_shares.sqrt()), rounding_growth(kept.left)),
        .columns = sum_of(exponents_of((column_shares / share).sqrt()), rounding_growth(kept.right.t()))};
    const double narrowing = -(mean(change.rows) + mean(change.columns)) / 8;
    RankChoice choice{
        .widths = {.rows = sum_of(widths.rows, change.rows), .columns = sum_of(widths.columns, change.columns)}};
    for (const float value : elements<float>(kept.values))
      choice.energies.push_back(value * value * std::exp2(2 * narrowing));
    const double saving = narrowing - (factor_bits(choice, 0) / count);
    if (saving > best_saving) best = std::move(choice);
    best_saving = std::max(best_saving, saving);
  }
  return best;
}

LowRank code_low_rank(const Tensor& matrix, const Profile& noise, int64_t rank) {
  constexpr double kRidge = 1e-4;  // keeps a component that was rounded to nothing harmless
  const Analysis analysis = analyse(matrix, noise, rank);
  const Profile& even = analysis.scales;
  LowRank result{.scales = choose_scales(analysis.widths, noise, kSweepFeedback)};
  const Layout& layout = result.scales.layout;
  const CodedFactor right =
      code_factor(analysis.svd.right.t(), analysis.svd.values.square() + kRidge, even.columns, layout.columns);
  // The left factor is fitted to the right one as it is stored.
  const Tensor basis = right.values / sizes_of(even.columns).unsqueeze(1);
  const Tensor gram = basis.t().mm(basis) + (kRidge * at::eye(rank));
  const Tensor fitted = at::linalg_solve(gram, divided(matrix, even).mm(basis).t()).t();
  const CodedFactor left = code_factor(fitted, gram.diagonal(), even.rows, layout.rows);
  result.factors = {.left = left.plane, .right = right.plane};
  result.left = left.values;
  result.right = right.values;
  return result;
}

}  // namespace chmc::entropy
