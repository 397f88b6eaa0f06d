#include "grid/entropy_scales.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>
#include <numeric>
#include <span>

#include "base/simd.h"

namespace chmc::entropy {
namespace {

// Rows carry a matrix's magnitude, so columns stay near 1. Both leave room for rounding below kMaxExponent.
constexpr double kMaxRowExponent = kMaxExponent - 64;
constexpr double kMaxColumnExponent = 30 * 8;

/// The trellis's step for a root mean squared error of 1, at high rates.
constexpr double kStepPerNoise = 2;
/// The trellis spends half a bit at least. Below this variance, rounding nearly everything to zero is better.
constexpr double kLeastTrellisVariance = 1.6;
/// Feedback counts about twice in choosing how to round: errors arrive from earlier columns, and cost bits in later
/// ones.
constexpr double kFeedbackWeight = 1.75;
/// Of the few values that are not rounded to zero there.
constexpr double kSparseGain = 0.75;

std::vector<double> clamped(std::vector<double> exponents, double shift, double limit) {
  for (double& exponent : exponents) exponent = std::clamp(exponent + shift, -limit, limit);
  return exponents;
}

/// The same scales within the limits, with the middle column at 0.
Profile centred(const Profile& profile) {
  const double middle = median(profile.columns);
  return {.rows = clamped(profile.rows, middle, kMaxRowExponent),
          .columns = clamped(profile.columns, -middle, kMaxColumnExponent)};
}

/// Sums over some rows, of the values divided by their widths.
struct Sums {
  std::vector<double> squares;  // by column
  double sizes = 0;
  int64_t rows = 0;  // that are not all zero
};

/// Refits a row's variance to the columns' inverse widths, and adds the row to the sums.
CHMC_VECTORISED double fit_row(std::span<const float> row, const double* inverse_widths, double variance, Sums& sums) {
  const double limit = kOutlierWidths * kOutlierWidths * variance;
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (size_t column = 0; column < row.size(); ++column) {
    const double value = row[column] * inverse_widths[column];
    total += std::min(value * value, limit);
  }
  if (total == 0) return 0;
  variance = total / static_cast<double>(row.size());
  const double inverse = 1 / std::sqrt(variance);
  double* squares = sums.squares.data();
  double sizes = 0;
#pragma omp simd reduction(+ : sizes)
  for (size_t column = 0; column < row.size(); ++column) {
    const double size = std::min(std::abs(row[column] * inverse_widths[column]) * inverse, kOutlierWidths);
    squares[column] += size * size;
    sizes += size;
  }
  sums.sizes += sizes;
  ++sums.rows;
  return variance;
}

/// Refits every row. The shares are fixed, so that the sums do not depend on the number of threads.
Sums fit_rows(const Tensor& matrix, const std::vector<double>& inverse_widths, std::vector<double>& variances) {
  constexpr int64_t kShareRows = 512;
  const std::span<const float> values = elements<float>(matrix);
  const size_t columns = inverse_widths.size();
  std::vector<Sums> shares(ceil_divide(matrix.size(0), kShareRows), {.squares = std::vector<double>(columns)});
  at::parallel_for(0, std::ssize(shares), 1, [&](int64_t first, int64_t last) {
    for (int64_t row = first * kShareRows; row < std::min(last * kShareRows, std::ssize(variances)); ++row) {
      variances[row] = fit_row(values.subspan(row * columns, columns), inverse_widths.data(), variances[row],
                               shares[row / kShareRows]);
    }
  });
  Sums sums{.squares = std::vector<double>(columns)};
  for (const Sums& share : shares) {
    sums = {.squares = sum_of(sums.squares, share.squares),
            .sizes = sums.sizes + share.sizes,
            .rows = sums.rows + share.rows};
  }
  return sums;
}

/// Hyvarinen's estimate of negentropy from the mean size, given a variance of 1. It holds only near a Gaussian.
double tail_bits(const Sums& sums) {
  const double count = static_cast<double>(sums.rows) * static_cast<double>(sums.squares.size());
  const double squares = std::reduce(sums.squares.begin(), sums.squares.end());
  if (squares == 0) return 0;
  const double shortfall = std::max(0.0, std::sqrt(2 / std::numbers::pi) - (sums.sizes / std::sqrt(squares * count)));
  return std::min(shortfall * shortfall / (2 - (6 / std::numbers::pi)) / std::numbers::ln2, 1.0);
}

/// Exponents as they are stored.
struct Coarse {
  std::vector<int32_t> values;
  double offset = 0;     // adding this to all of them fits best
  double bits = 0;       // to store them
  double lost_bits = 0;  // in the codes, to their rounding

  double total_bits() const { return bits + lost_bits; }
};

/// A width that is too small, or a step that is too large, does the greater harm.
enum class Harm : int8_t { kWidth = 1, kStep = -1 };

Coarse round_exponents(const std::vector<double>& exponents, int32_t stride, int64_t line, Harm harm) {
  const double middle = median(exponents);
  const auto count = static_cast<double>(exponents.size());
  const auto sign = static_cast<double>(harm);
  Coarse coarse;
  std::map<int32_t, double> counts;
  double mean_miss = 0;
  double mean_square = 0;
  for (const double exponent : exponents) {
    const auto value = static_cast<int32_t>(std::lround((exponent - middle) / stride) * stride);
    const double miss = sign * (exponent - middle - value);
    mean_miss += miss / count;
    mean_square += std::exp2(miss / 4) / count;
    coarse.values.push_back(value);
    ++counts[value];
  }
  for (const auto& [value, times] : counts) coarse.bits += (times * std::log2(count / times)) + 4;
  coarse.lost_bits = count * static_cast<double>(line) * ((std::log2(mean_square) / 2) - (mean_miss / 8));
  const double centre = middle + (sign * 4 * std::log2(mean_square));
  for (int32_t& value : coarse.values) value += static_cast<int32_t>(std::lround(centre));
  coarse.offset = centre - std::round(centre);
  return coarse;
}

/// Rounds as coarsely as pays, given that each exponent serves `line` entries.
Coarse coarsen(const std::vector<double>& exponents, int64_t line, Harm harm) {
  Coarse best{.bits = std::numeric_limits<double>::infinity()};
  for (const int32_t stride : {1, 2, 3, 4, 6, 8, 16, 48}) {
    Coarse coarse = round_exponents(exponents, stride, line, harm);
    if (coarse.total_bits() < best.total_bits()) best = std::move(coarse);
  }
  return best;
}

/// Raises the widths of lines that lie at level 0 throughout, since lower ones only cost more to store.
void raise_idle(std::vector<double>& widths, const std::vector<double>& steps, const std::vector<double>& crossing) {
  const double floor = -kUnitLevel - std::ranges::max(crossing);
  for (size_t line = 0; line < widths.size(); ++line) widths[line] = std::max(widths[line], steps[line] + floor);
}

/// At low rates the best values spread less than the targets, and the best step shrinks with them.
void choose_gains(Scales& scales, double width_offset, double step_offset, double feedback) {
  for (int32_t level = 0; level < kLevels; ++level) {
    const double width = kStepPerNoise * std::exp2((level - kUnitLevel + width_offset - step_offset) / 8);
    const double variance = (width * width) + (kFeedbackWeight * feedback);
    const bool sparse = variance < kLeastTrellisVariance;
    const double gain = sparse ? kSparseGain : std::round(std::sqrt(1 - (1 / variance)) * 64) / 64;
    scales.variances[level] = static_cast<float>(variance);
    scales.layout.gains[level] = static_cast<int32_t>(std::lround(gain * std::exp2(step_offset / 8) * kGainUnit));
    if (sparse) scales.layout.first_trellis_level = level + 1;
  }
}

CHMC_VECTORISED double peak_of(std::span<const float> row, const double* factors) {
  double peak = 0;
#pragma omp simd reduction(max : peak)
  for (size_t column = 0; column < row.size(); ++column) peak = std::max(peak, std::abs(row[column] * factors[column]));
  return peak;
}

}  // namespace

Tensor sizes_of(const std::vector<double>& exponents) {
  return (at::tensor(clamped(exponents, 0, kMaxExponent)) / 8).exp2().to(at::kFloat);
}

std::vector<double> exponents_of(const Tensor& sizes) {
  const Tensor exponents = (sizes.cpu().to(at::kDouble).clamp(0x1p-300, 0x1p300).log2() * 8).contiguous();
  const std::span<const double> values = elements<double>(exponents);
  return {values.begin(), values.end()};
}

double median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::vector<double> sum_of(std::vector<double> first, const std::vector<double>& second, double factor) {
  for (size_t index = 0; index < first.size(); ++index) first[index] += factor * second[index];
  return first;
}

WidthFit fit_widths(const Tensor& matrix) {
  constexpr int kRounds = 3;
  constexpr double kLeastChange = 0x1p-20;  // of a column's variance in one round
  std::vector<double> variances(matrix.size(0), std::numeric_limits<double>::infinity());
  std::vector<double> inverse_widths(matrix.size(1), 1);
  Sums sums;
  for (int round = 0; round < kRounds; ++round) {
    sums = fit_rows(matrix, inverse_widths, variances);
    for (size_t column = 0; sums.rows > 0 && column < inverse_widths.size(); ++column) {
      inverse_widths[column] /=
          std::sqrt(std::max(sums.squares[column] / static_cast<double>(sums.rows), kLeastChange));
    }
  }
  return {.widths = {.rows = clamped(exponents_of(at::tensor(variances).sqrt()), 0, kMaxRowExponent),
                     .columns = exponents_of(at::tensor(inverse_widths).reciprocal())},
          .tail_bits = tail_bits(sums)};
}

Profile allowed_noise(const RoundingTask& task, double loss_per_weight) {
  return centred({.rows = exponents_of((task.row_weights.cpu().to(at::kDouble) / (2 * loss_per_weight)).rsqrt()),
                  .columns = exponents_of(task.column_weights.rsqrt())});
}

double expected_bits(double variance, double feedback) {
  constexpr double kAboveBound = 0.04;
  constexpr double kLeastTrellisBits = 0.5;
  const double judged = variance + (kFeedbackWeight * feedback);
  if (judged < kLeastTrellisVariance) return 0.08 * std::pow(judged / kLeastTrellisVariance, 6);
  // The step and the pull toward zero follow the variance as it is judged, and the codes' spread the real one.
  const double gain = 1 - (1 / judged);
  return std::max((std::log2(1 + (gain * (variance + feedback))) / 2) + kAboveBound, kLeastTrellisBits);
}

Scales choose_scales(const Profile& widths, const Profile& noise, double feedback) {
  Profile steps = centred(
      {.rows = clamped(noise.rows, 8 * std::log2(kStepPerNoise), kMaxRowExponent * 2), .columns = noise.columns});
  Profile raised = widths;
  raise_idle(raised.rows, steps.rows, sum_of(raised.columns, steps.columns, -1));
  raise_idle(raised.columns, steps.columns, sum_of(raised.rows, steps.rows, -1));
  raised = centred(raised);
  const int64_t rows = std::ssize(steps.rows);
  const int64_t columns = std::ssize(steps.columns);
  const Coarse row_steps = coarsen(steps.rows, columns, Harm::kStep);
  const Coarse column_steps = coarsen(steps.columns, rows, Harm::kStep);
  const Coarse row_widths = coarsen(raised.rows, columns, Harm::kWidth);
  const Coarse column_widths = coarsen(raised.columns, rows, Harm::kWidth);
  Scales scales{.layout = {.rows = {.steps = row_steps.values, .widths = row_widths.values},
                           .columns = {.steps = column_steps.values, .widths = column_widths.values}},
                .side_bits = row_steps.bits + column_steps.bits + row_widths.total_bits() + column_widths.total_bits()};
  choose_gains(scales, row_widths.offset + column_widths.offset, row_steps.offset + column_steps.offset, feedback);
  return scales;
}

void make_room(Layout& layout, const Tensor& matrix) {
  constexpr double kMaxSteps = 0x1p20;
  const std::span<const float> values = elements<float>(matrix);
  std::vector<double> factors;
  for (const float step : layout.columns.step_sizes()) factors.push_back(1 / kMaxSteps / step);
  for (int64_t row = 0; row < layout.rows.size(); ++row) {
    const double least =
        std::ceil(8 * std::log2(peak_of(values.subspan(row * factors.size(), factors.size()), factors.data())));
    int32_t& step = layout.rows.steps[row];
    if (least > step) step = static_cast<int32_t>(std::min<double>(least, kMaxExponent));
  }
}

}  // namespace chmc::entropy
