#include "plan/rate_control.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "base/check.h"

namespace chmc {
namespace {

constexpr double kLeastLogLoss = -100;
constexpr double kMostLogLoss = 60;

double forecast_bytes(const PlannedMatrix& matrix, double loss) {
  return matrix.forecast ? matrix.forecast->bytes_at(loss) : 0;
}

/// Rounds one matrix into at most `room` bytes, and close to that. A bit more for each weight quarters the loss.
Swept fill(const PlannedMatrix& matrix, int64_t room, double loss, const std::function<Swept(double)>& round) {
  constexpr int kRefinements = 4;
  constexpr int kMostTries = 24;
  const auto weights = static_cast<double>(matrix.spec.count());
  const double slack = std::max(16.0, 0.004 * weights / 8);
  std::optional<Swept> best;
  for (int attempt = 0; attempt < (best ? kRefinements : kMostTries); ++attempt) {
    Swept swept = round(loss);
    const auto spare = static_cast<double>(room - swept.encoded.bytes());
    if (spare >= 0 && (!best || swept.encoded.bytes() > best->encoded.bytes())) best = std::move(swept);
    if (spare >= 0 && spare <= slack) break;
    const double haste = spare < 0 ? 1 + attempt : 1;  // At low rates, the size falls more slowly.
    loss *= std::pow(4, std::clamp(haste * 8 * ((slack / 2) - spare) / weights, -8.0, 8.0));
  }
  if (!best) refuse("that size is too small to hold {}; raise it", matrix.spec.name);
  return *best;
}

}  // namespace

RateControl::RateControl(const Plan& plan) : bytes_left_(plan.flexible_bytes) {
  for (const PlannedMatrix& matrix : plan.matrices) {
    if (matrix.flexible) waiting_[matrix.spec.name] = &matrix;
  }
}

void RateControl::account(const PlannedMatrix& matrix, int sign) {
  const Json& entry = history_.at(matrix.spec.name);
  const auto bytes = entry.at(0).get<int64_t>();
  bytes_left_ -= sign * bytes;
  // Whole numbers add up alike in any order, so a resumed run decides as the first would have.
  biases_[matrix.spec.role].bytes += static_cast<double>(sign * (bytes - std::llround(entry.at(1).get<double>())));
  biases_[matrix.spec.role].weights += static_cast<double>(sign * matrix.spec.count());
}

double RateControl::loss_per_weight() const {
  auto room = static_cast<double>(bytes_left_);
  for (const auto& [name, matrix] : waiting_) {
    const auto bias = biases_.find(matrix->spec.role);
    const auto weights = static_cast<double>(matrix->spec.count());
    // The first block is unlike the others, so one matrix's worth of no bias is counted in.
    if (bias != biases_.end()) room -= weights * bias->second.bytes / (bias->second.weights + weights);
  }
  double fine = kLeastLogLoss;
  double coarse = kMostLogLoss;
  while (coarse - fine > 1e-4) {
    const double middle = (fine + coarse) / 2;
    double bytes = 0;
    for (const auto& [name, matrix] : waiting_) bytes += forecast_bytes(*matrix, std::exp2(middle));
    (bytes > room ? fine : coarse) = middle;
  }
  return std::exp2(coarse);
}

Swept RateControl::spend(const PlannedMatrix& matrix, const std::function<Swept(const Grid&, int64_t)>& round) {
  if (!matrix.flexible) return round(*matrix.grid, matrix.rank);
  const auto round_at = [&](double loss) { return round(*entropy_grid(loss, matrix.rank), 0); };
  const double loss = loss_per_weight();
  Swept swept = waiting_.size() > 1 ? round_at(loss) : fill(matrix, bytes_left_, loss, round_at);
  adopt(matrix, {swept.encoded.bytes(), forecast_bytes(matrix, loss)});
  return swept;
}

size_t RateControl::most_at_once() const {
  return waiting_.empty() ? std::numeric_limits<size_t>::max() : std::max<size_t>(1, waiting_.size() / 2);
}

void RateControl::adopt(const PlannedMatrix& matrix, const Json& entry) {
  history_[matrix.spec.name] = entry;
  waiting_.erase(matrix.spec.name);
  account(matrix, 1);
}

void RateControl::retract(const PlannedMatrix& matrix) {
  account(matrix, -1);
  waiting_[matrix.spec.name] = &matrix;
  history_.erase(matrix.spec.name);
}

}  // namespace chmc
