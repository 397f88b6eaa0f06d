#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "grid/entropy_grid.h"
#include "grid/entropy_low_rank.h"
#include "grid/entropy_scales.h"

namespace chmc {
namespace {

using entropy::Profile;

/// How many entries there are of each log2 of their variance over the allowed noise's, in eighths.
using Census = std::map<int64_t, double>;

Census census_of(const std::vector<double>& levels) {
  Census census;
  for (const double level : levels) {  // Shared between two bins, which keeps the mean.
    const double below = std::floor(2 * level);
    census[std::lround(below)] += 1 - ((2 * level) - below);
    census[std::lround(below) + 1] += (2 * level) - below;
  }
  return census;
}

Census cross(const Census& rows, const Census& columns) {
  const int64_t lowest = rows.begin()->first + columns.begin()->first;
  std::vector<double> counts(rows.rbegin()->first + columns.rbegin()->first - lowest + 1);
  for (const auto& [row, row_count] : rows) {
    for (const auto& [column, column_count] : columns) counts[row + column - lowest] += row_count * column_count;
  }
  Census census;
  for (int64_t index = 0; index < std::ssize(counts); ++index) {
    if (counts[index] > 0) census.emplace_hint(census.end(), lowest + index, counts[index]);
  }
  return census;
}

double code_bits(const Census& census, double log_loss, double tail_bits) {
  constexpr double kMaxBits = 20;  // Steps are never finer than that.
  double bits = 0;
  for (const auto& [eighths, count] : census) {
    const double variance = std::exp2((static_cast<double>(eighths) / 8) - log_loss);
    const double each = std::min(entropy::expected_bits(variance, entropy::kSweepFeedback), kMaxBits);
    bits += count * (each - std::min(tail_bits, each / 4));
  }
  return bits;
}

}  // namespace

double EntropyForecast::bytes_at(double loss_per_weight) const {
  const double place =
      std::clamp(std::log2(loss_per_weight) - first_log_loss, 0.0, static_cast<double>(bytes.size() - 1));
  const auto below = static_cast<size_t>(place);
  return std::lerp(bytes[below], bytes[std::min(below + 1, bytes.size() - 1)], place - static_cast<double>(below));
}

EntropyForecast forecast_entropy(const RoundingTask& task, bool low_rank) {
  constexpr double kFirstBits = 12;        // of the middle entry, at the first loss
  constexpr double kLastLogVariance = -3;  // of the widest entry, at the last loss
  constexpr double kBlockBits = 830;       // the rANS states and the counts
  constexpr double kFixedBits = 500;       // the shape and the levels' tables
  const Tensor matrix = task.weights.cpu().contiguous();
  const entropy::WidthFit fit = entropy::fit_widths(matrix);
  const entropy::RankChoice choice =
      low_rank ? entropy::choose_rank(matrix, fit.widths) : entropy::RankChoice{.widths = fit.widths};
  const Profile noise = entropy::allowed_noise(task, 1);
  const Profile levels{.rows = entropy::sum_of(choice.widths.rows, noise.rows, -1),
                       .columns = entropy::sum_of(choice.widths.columns, noise.columns, -1)};
  const Census census = cross(census_of(levels.rows), census_of(levels.columns));
  const double middle_log_loss = (entropy::median(levels.rows) + entropy::median(levels.columns)) / 4;

  EntropyForecast forecast{.rank = std::ssize(choice.energies), .first_log_loss = middle_log_loss - (2 * kFirstBits)};
  const entropy::Scales scales =
      entropy::choose_scales(choice.widths, entropy::allowed_noise(task, std::exp2(middle_log_loss - 6)), 0);
  const double side_bits =
      scales.side_bits + kFixedBits + (kBlockBits * static_cast<double>(entropy::blocks_of(scales.layout).size()));
  const double strongest = choice.energies.empty() ? 0 : std::log2(choice.energies.front() + 1);
  const double last_log_loss = (static_cast<double>(census.rbegin()->first) / 8) + strongest - kLastLogVariance;
  for (int64_t index = 0; forecast.first_log_loss + static_cast<double>(index) < last_log_loss + 1; ++index) {
    const double log_loss = forecast.first_log_loss + static_cast<double>(index);
    const double factor_bits = entropy::factor_bits(choice, std::exp2(log_loss - middle_log_loss));
    forecast.bytes.push_back((side_bits + factor_bits + code_bits(census, log_loss, fit.tail_bits)) / 8);
  }
  return forecast;
}

}  // namespace chmc
