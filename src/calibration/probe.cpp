#include "calibration/probe.h"

#include <algorithm>

#include "base/progress.h"
#include "calibration/branch_moments.h"

namespace chmc {
namespace {

Tensor squared_lengths(const Tensor& stream) { return stream.to(at::kDouble).square().sum(2); }

}  // namespace

double StepErrors::times(const StepErrors& expected) const {
  constexpr double kNegligible = 1e-5;
  double most = 0;
  for (size_t kind = 0; kind < means.size(); ++kind)
    most = std::max(most, means[kind] / (expected.means[kind] + kNegligible));
  return most;
}

Probe::Probe(const Model& original, const Model& stored, const Tensor& tokens, at::Device device)
    : model_(original),
      stored_(stored),
      device_(device),
      original_(Embedding(original, device)(tokens)),
      quantized_(Embedding(stored, device)(tokens)) {}

void Probe::start(size_t index, const Sublayer& original) {
  for (; passed_ < index; ++passed_) {
    check_for_stop();
    original_ = Sublayer(model_, passed_, {.device = device_})(original_);
    quantized_ = Sublayer(stored_, passed_, {.device = device_})(quantized_);
  }
  wanted_ = original(original_);
  carried_ = original(quantized_);
}

StepErrors Probe::expected(double relative_error) const {
  return means_of(squared_lengths(carried_ - wanted_) +
                  (squared_lengths(wanted_ - original_) * (relative_error * relative_error)));
}

StepErrors Probe::measure(const Sublayer& stored) {
  reached_ = stored(quantized_);
  return means_of(squared_lengths(reached_ - wanted_));
}

void Probe::advance() {
  original_ = wanted_;
  quantized_ = reached_;
  ++passed_;
}

StepErrors Probe::means_of(const Tensor& squares) const {
  // One token that earlier errors have turned into a sink must not hide all that follows.
  const Tensor shares = (squares / squared_lengths(wanted_).clamp_min(1e-60)).nan_to_num(1).clamp_max(1);
  const Tensor sinks = sink_tempering(wanted_).view(squares.sizes()) < 0.5;
  const Tensor first = at::zeros_like(sinks);
  first.select(1, 0).fill_(true);
  const auto mean_at = [&](const Tensor& places) {
    return to_number(at::where(places, shares, 0).sum() / places.sum().clamp_min(1));
  };
  return {{mean_at(first), mean_at(sinks), mean_at(first.logical_or(sinks).logical_not())}};
}

}  // namespace chmc
