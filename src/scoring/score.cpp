#include "scoring/score.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <optional>
#include <span>

#include "base/progress.h"
#include "model/finite.h"
#include "model/forward.h"

namespace chmc {
namespace {

constexpr int64_t kBatchFloats = int64_t{1} << 25;  // of one stream; the weights are read once for each batch
constexpr int64_t kSliceTokens = 1024;              // of the vocabulary, so that logits stay in the cache

/// Windows that go through the model together.
struct Batch {
  std::span<const Window> windows;
  std::vector<Tensor> chunks;  // each of windows of one length
};

Batch first_batch(std::span<const Window> windows, int64_t hidden, at::Device device) {
  Batch batch;
  size_t count = 0;
  for (int64_t tokens = 0; count < windows.size() && tokens * hidden < kBatchFloats;) {
    const int64_t length = windows[count].tokens.size(0);
    std::vector<Tensor> rows;
    do {
      rows.push_back(windows[count++].input());
    } while (count < windows.size() && windows[count].tokens.size(0) == length &&
             (std::ssize(rows) + 1) * length <= chunk_tokens(device));
    batch.chunks.push_back(at::stack(rows));
    tokens += batch.chunks.back().numel();
  }
  batch.windows = windows.first(count);
  return batch;
}

/// [scored tokens, hidden]: the stream at the position before each.
Tensor predicting_streams(const Model& model, const Batch& batch, at::Device device, const Hooks& hooks,
                          Progress& progress) {
  const auto report = [&](size_t /*sublayer*/, size_t chunk, const Tensor& /*stream*/) {
    progress.advance(batch.chunks[chunk].numel());
  };
  std::vector<Tensor> scored;
  for (const Tensor& chunk : run_decoder(model, batch.chunks, device, hooks, report)) {
    for (const Tensor& stream : chunk.unbind()) {
      scored.push_back(stream.slice(0, batch.windows[scored.size()].first_scored - 1, -1));
    }
  }
  return at::cat(scored);
}

/// A softmax over the vocabulary, taken one slice at a time.
class SlicedSoftmax {
 public:
  SlicedSoftmax(const Head& head, const Tensor& stream, Tensor targets)
      : head_(head), normed_(head.norm(stream)), targets_(std::move(targets)) {}

  /// The slice's logits less their peak.
  Tensor next_slice(int64_t first, int64_t last) {
    const Tensor logits = head_.logits(normed_, first, last);
    target_logits_.push_back(logits.gather(1, (targets_ - first).clamp(0, logits.size(1) - 1).unsqueeze(1)).squeeze(1));
    peaks_.push_back(logits.amax(1));
    return logits.sub_(peaks_.back().unsqueeze(1));
  }

  /// Turns what next_slice() gave into unnormalised probabilities. exp() would go to MKL, which is slow on AMD.
  Tensor exponentiate(const Tensor& shifted) {
    sums_.push_back(shifted.mul_(std::numbers::log2e).exp2_().sum(1));
    return shifted;
  }

  // [tokens, slices] in fp64.
  Tensor peaks() const { return at::stack(peaks_, 1).to(at::kDouble); }
  Tensor sums() const { return at::stack(sums_, 1).to(at::kDouble); }
  /// The log-probability of each slice's likeliest token.
  Tensor log_peaks() const { return peaks() - (peaks() + sums().log()).logsumexp(1, /*keepdim=*/true); }

  /// [tokens]: minus the log-probability of the target.
  Tensor losses() const {
    return (peaks() - log_peaks() - at::stack(target_logits_, 1))
        .gather(1, targets_.floor_divide(kSliceTokens).unsqueeze(1))
        .squeeze(1);
  }

 private:
  const Head& head_;
  Tensor normed_;
  Tensor targets_;
  std::vector<Tensor> target_logits_, peaks_, sums_;
};

/// [1, tokens]: the losses.
Tensor score_alone(SlicedSoftmax softmax, int64_t vocabulary) {
  for (int64_t first = 0; first < vocabulary; first += kSliceTokens) {
    softmax.exponentiate(softmax.next_slice(first, std::min(first + kSliceTokens, vocabulary)));
  }
  return softmax.losses().unsqueeze(0);
}

/// [4, tokens]: the losses, the reference's losses, the KL, and whether the top token is the same.
Tensor score_beside(SlicedSoftmax softmax, SlicedSoftmax reference, int64_t vocabulary) {
  std::vector<Tensor> gaps;
  std::vector<Tensor> agreements;
  for (int64_t first = 0; first < vocabulary; first += kSliceTokens) {
    const int64_t last = std::min(first + kSliceTokens, vocabulary);
    const Tensor ours = softmax.next_slice(first, last);
    const Tensor theirs = reference.next_slice(first, last);
    const Tensor work = theirs + ours;
    agreements.push_back(work.amax(1) == 0);  // Both are zero only at a shared peak.
    work.copy_(theirs).sub_(ours);
    softmax.exponentiate(ours);
    gaps.push_back(work.mul_(reference.exponentiate(theirs)).sum(1));
  }
  const Tensor log_peaks = reference.log_peaks();
  const Tensor kl =
      (log_peaks.exp() * (at::stack(gaps, 1) + (reference.sums() * (log_peaks - softmax.log_peaks())))).sum(1);
  const Tensor top_slice = log_peaks.argmax(1, /*keepdim=*/true);
  const Tensor same_top =
      at::stack(agreements, 1).gather(1, top_slice) * (top_slice == softmax.peaks().argmax(1, true));
  return at::stack({softmax.losses(), reference.losses(), kl.clamp_min(0), same_top.squeeze(1).to(at::kDouble)});
}

Tensor score_batch(const Model& model, const Model* reference, const Batch& batch, at::Device device,
                   const Hooks& hooks, Progress& progress) {
  const Tensor streams = predicting_streams(model, batch, device, hooks, progress);
  const Tensor reference_streams =
      reference != nullptr ? predicting_streams(*reference, batch, device, {}, progress) : Tensor();
  std::vector<Tensor> window_targets;
  for (const Window& window : batch.windows) window_targets.push_back(window.tokens.slice(0, window.first_scored));
  const Tensor targets = at::cat(window_targets).to(device);

  const Placement narrow{.device = device, .precision = Precision::kStored};
  const Head head(model, narrow);
  const auto reference_head = reference != nullptr ? std::optional<Head>({*reference, narrow}) : std::nullopt;
  const int64_t vocabulary = std::min(head.vocabulary(), (reference_head ? *reference_head : head).vocabulary());
  std::vector<Tensor> figures;
  for (int64_t first = 0; first < targets.size(0); first += chunk_tokens(device)) {
    const auto part = [&](const Tensor& all) { return all.slice(0, first, first + chunk_tokens(device)); };
    const SlicedSoftmax softmax(head, part(streams), part(targets));
    figures.push_back(reference_head
                          ? score_beside(softmax, {*reference_head, part(reference_streams), part(targets)}, vocabulary)
                          : score_alone(softmax, vocabulary));
    progress.advance(part(targets).size(0) * model.architecture.blocks() * (reference_head ? 2 : 1));
  }
  return at::cat(figures, 1).cpu();
}

/// The lengths, in scored tokens, of the runs of windows that count as independent draws.
std::vector<int64_t> draw_sizes(const std::vector<Window>& windows) {
  std::vector<int64_t> sizes;
  for (const Window& window : windows) {
    if (sizes.empty() || !window.joins_previous) sizes.push_back(0);
    sizes.back() += window.tokens.size(0) - window.first_scored;
  }
  std::erase(sizes, 0);
  return sizes;
}

/// The tokens of a window share its subject, so the error comes from how whole windows differ. Each one's squared
/// residual is divided by the share of the tokens outside it, which makes up for its own pull on the mean.
/// A few windows can agree by chance, so their error is at least that of independent tokens.
/// A single window shows nothing of how windows differ. It gets the deviation of the means of its eighths, undivided:
/// it is trusted no more than one eighth, which for independent tokens is 2.8 times their error.
/// A single token gets its own size.
Estimate mean_of(const Tensor& values, const std::vector<int64_t>& sizes) {
  constexpr int64_t kEnoughDraws = 8;
  const auto count = static_cast<double>(values.numel());
  const double mean = to_number(values.mean());
  if (count == 1) return {.value = mean, .error = std::abs(mean)};
  const double least = std::ssize(sizes) < kEnoughDraws ? to_number(values.std()) / std::sqrt(count) : 0;
  if (sizes.size() == 1) {
    std::vector<Tensor> means = values.tensor_split(std::min(kEnoughDraws, values.numel()));
    for (Tensor& part : means) part = part.mean();
    return {.value = mean, .error = std::max(least, to_number(at::stack(means).std()))};
  }
  const Tensor residuals = values - mean;
  std::span<const double> rest = elements<double>(residuals);
  double squares = 0;
  for (const int64_t size : sizes) {
    const double sum = std::accumulate(rest.begin(), rest.begin() + size, 0.0);
    squares += sum * sum / (1 - (static_cast<double>(size) / count));
    rest = rest.subspan(size);
  }
  return {.value = mean, .error = std::max(least, std::sqrt(squares) / count)};
}

Estimate exponential_of(const Estimate& logarithm) {
  return {.value = std::exp(logarithm.value), .error = std::exp(logarithm.value) * logarithm.error};
}

}  // namespace

Evaluation score(const Model& model, const Model* reference, const std::vector<Window>& windows, at::Device device,
                 const Hooks& hooks) {
  // In passes of a token through a sublayer; the head counts as half of them all.
  const int64_t blocks = model.architecture.blocks();
  const int64_t reference_blocks = reference != nullptr ? reference->architecture.blocks() : 0;
  int64_t work = 0;
  for (const Window& window : windows) {
    work += 2 * window.tokens.size(0) * (blocks + reference_blocks);
    work += (window.tokens.size(0) - window.first_scored) * blocks * (reference != nullptr ? 2 : 1);
  }
  Progress progress("scoring", work);
  std::vector<Tensor> parts;
  for (std::span<const Window> rest = windows; !rest.empty();) {
    const Batch batch = first_batch(rest, model.architecture.hidden, device);
    rest = rest.subspan(batch.windows.size());
    parts.push_back(score_batch(model, reference, batch, device, hooks, progress));
    if (!parts.back()[0].isfinite().all().item<bool>()) refuse_non_finite(model);
    if (reference != nullptr && !parts.back().isfinite().all().item<bool>()) refuse_non_finite(*reference);
  }
  const Tensor figures = at::cat(parts, 1);
  const std::vector<int64_t> sizes = draw_sizes(windows);
  Evaluation evaluation{.perplexity = exponential_of(mean_of(figures[0], sizes)), .tokens = figures.size(1)};
  if (reference != nullptr) {
    evaluation.comparison = {.reference_perplexity = exponential_of(mean_of(figures[1], sizes)),
                             .perplexity_ratio = exponential_of(mean_of(figures[0] - figures[1], sizes)),
                             .kl = mean_of(figures[2], sizes),
                             .same_top = mean_of(figures[3], sizes)};
  }
  return evaluation;
}

}  // namespace chmc
