#include "model/float_type.h"

#include <algorithm>
#include <cmath>

#include "base/progress.h"
#include "base/random.h"
#include "model/forward.h"

namespace chmc {
namespace {

constexpr double kLargestHalf = 65504;

/// Small values lose digits in float16. Such a tensor would be closer in bfloat16.
bool half_holds(const Tensor& values) {
  constexpr double kLeastPeak = 0x1p-14;
  const auto [least, most] = values.aminmax();
  const double peak = std::max(-to_number(least), to_number(most));
  return peak == 0 || (peak >= kLeastPeak && peak <= kLargestHalf) || values.scalar_type() == at::kHalf;
}

/// The largest activations are those of a sequence's first token, so the sequences are many and short.
Tensor trial_tokens(const Model& model) {
  const int64_t vocabulary = model.architecture.vocabulary;
  const Tensor tokens = (Random(0).uniform({16, 2}) * vocabulary).to(at::kLong).clamp_max(vocabulary - 1);
  const Json bos = model.config.value("bos_token_id", Json());
  if (bos.is_number_integer() && bos >= 0 && bos < vocabulary) tokens[0][0].fill_(bos.get<int64_t>());
  return tokens;
}

}  // namespace

bool runs_in_half(const Model& model, HalfUse use) {
  constexpr double kRoomToSpare = 1.5;
  const bool everything = use == HalfUse::kEverything;
  // Gemma's stream is known to pass the range, so no trial of a few tokens clears it.
  if (everything && model.architecture.norm == NormKind::kRmsPlusOne) return false;
  bool fits = true;
  Model watched = model;
  watched.read = [&](const TensorSpec& spec) {
    Tensor values = model.read(spec);
    fits = fits && half_holds(values);
    return values;
  };
  const auto watch = [&](const Tensor& values) {
    fits = fits && (values.numel() == 0 || kRoomToSpare * to_number(values.abs().max()) <= kLargestHalf);
  };
  const Hooks hooks{.on_linear = [&](const TensorSpec& /*matrix*/, const Tensor& input, const Tensor& output) {
    watch(input);
    if (everything) watch(output);
  }};
  Progress progress("trying float16", std::ssize(model.architecture.sublayers));
  run_decoder(watched, {trial_tokens(model)}, at::kCPU, hooks, [&](size_t, size_t, const Tensor& stream) {
    if (everything) watch(stream);
    progress.advance();
  });
  watched.read(model.architecture.final_norm.weight);
  if (model.architecture.head) watched.read(*model.architecture.head);
  return fits;
}

}  // namespace chmc
