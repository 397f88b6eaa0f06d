#include "calibration/gradients.h"

#include <ATen/core/grad_mode.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <utility>

#include "base/progress.h"
#include "base/random.h"
#include "base/workers.h"
#include "calibration/branch_moments.h"
#include "calibration/shelf.h"
#include "model/finite.h"
#include "model/forward.h"

namespace chmc {
namespace {

constexpr int64_t kLogitsAtOnce = int64_t{1} << 23;

std::string key(size_t sublayer, size_t chunk) { return fmt::format("{}-{}", sublayer, chunk); }

/// Sums g g^T, or its diagonal.
class GradientMoments {
 public:
  GradientMoments(int64_t width, bool whole, const at::TensorOptions& options)
      : whole_(whole), moments_(whole ? width : 1, options), squares_(at::zeros({width}, options)) {}

  void add(const Tensor& gradients) {
    if (whole_) {
      moments_.add(gradients);
    } else {
      squares_.add_(gradients.flatten(0, -2).square().sum(0));
    }
  }

  /// `tokens` are those of all workers.
  Tensor finish(int64_t tokens) && {
    if (whole_) return std::move(moments_).finish().covariance;
    workers().sum(squares_);
    return squares_ / tokens;
  }

 private:
  bool whole_;
  Moments moments_;
  Tensor squares_;
};

/// The start of the backward pass. For probabilities p and random signs s, the logit gradient
/// sqrt(p) s - p (sqrt(p) . s) has the covariance of a drawn token's, without the noise of rare draws.
class HeadGradients {
 public:
  /// `skipped` tokens are with earlier workers. A token gets the same signs whichever worker has it.
  HeadGradients(const Model& model, const GradientOptions& options, int64_t skipped)
      : head_(model, {.device = options.device, .precision = Precision::kStored}),
        random_(options.seed),
        signs_(random_.normal({kSignOffsets + head_.vocabulary()}).sign().to(options.device)),
        inputs_(model.architecture.hidden, signs_.options()),
        curvature_(at::zeros({head_.vocabulary()}, signs_.options())) {
    random_.uniform({skipped});
    head_.matrix.prepare_backward(model, model.architecture.head_matrix());
  }

  Tensor at_stream(const Tensor& last_stream) {
    const Tensor stream = last_stream.detach().requires_grad_();
    const Tensor normed = head_.norm(stream).flatten(0, 1);
    inputs_.add(normed.detach());
    std::vector<Tensor> gradients;
    for (const Tensor& part : normed.detach().split(std::max<int64_t>(64, kLogitsAtOnce / head_.vocabulary()))) {
      check_for_stop();
      gradients.push_back(head_.matrix.transposed(at_logits(head_.logits(part))));
    }
    return torch::autograd::grad({normed}, {stream}, {at::cat(gradients)})[0];
  }

  /// The head's input, and each row's mean p (1 - p).
  std::pair<InputStatistics, Tensor> finish() && {
    InputStatistics input = std::move(inputs_).finish();
    workers().sum(curvature_);
    return {input, curvature_ / input.tokens};
  }

 private:
  static constexpr int64_t kSignOffsets = int64_t{1} << 20;

  Tensor at_logits(const Tensor& logits) {
    const Tensor probabilities = logits.softmax(1);
    const Tensor offsets = (random_.uniform({logits.size(0)}) * kSignOffsets).to(logits.device(), at::kLong);
    const Tensor gradient = signs_.unfold(0, head_.vocabulary(), 1).index({offsets}).mul_(probabilities.sqrt());
    gradient.addcmul_(probabilities, gradient.sum(1, /*keepdim=*/true), -1);
    curvature_.add_(probabilities.addcmul_(probabilities, probabilities, -1).sum(0));
    return head_.cap > 0 ? gradient.mul_(1 - (logits / head_.cap).square()) : gradient;
  }

  Head head_;
  Random random_;
  Tensor signs_;  // each token takes a run of these from a random offset
  Moments inputs_;
  Tensor curvature_;
};

Tensor diagonal_of(const Tensor& gradients) { return gradients.dim() == 2 ? gradients.diagonal() : gradients; }

/// A layer that these few tokens happen not to need, an unused expert above all, keeps a share of its fellows' weight.
void raise_to_floor(const std::vector<Tensor>& gradients, double share) {
  double level = 0;
  for (const Tensor& each : gradients) level += to_number(diagonal_of(each).mean());
  for (const Tensor& each : gradients) diagonal_of(each).add_(share * level / static_cast<double>(gradients.size()));
}

/// The backward pass through one sublayer.
class SublayerGradients {
 public:
  SublayerGradients(const Sublayer& sublayer, const GradientOptions& options)
      : sublayer_(sublayer),
        temper_sinks_(options.temper_sinks),
        inputs_(sublayer.architecture->hidden, sublayer.norm.gain.options()),
        branches_(sublayer),
        at_output_(sublayer.architecture->hidden, options.whole && !sublayer.router, sublayer.norm.gain.options()) {
    for (const Linear& input : sublayer.inputs) {
      at_inputs_.emplace_back(input.outputs(), options.whole && sublayer.spec->kind == SublayerKind::kAttention,
                              input.weight().options());
    }
  }

  /// From the gradient after the sublayer to the one before it.
  Tensor pass_back(const Tensor& before, const Tensor& gradient) {
    const Tensor stream = before.detach().requires_grad_();
    std::vector<Tensor> watched;
    const Hooks watch{
        .on_linear = [&](const TensorSpec&, const Tensor&, const Tensor& output) { watched.push_back(output); }};
    const Tensor normed = sublayer_.norm(stream);
    std::vector<Branch> branches = sublayer_.mix(normed, watch);
    const Tensor projected = sublayer_.project(branches, stream);
    const Tensor after = sublayer_.add_to(stream, projected);
    watched.insert(watched.end(), {projected, stream});
    const std::vector<Tensor> gradients = torch::autograd::grad({after}, watched, {gradient});

    const at::NoGradGuard untracked;
    inputs_.add(normed);
    branches_.add(branches, temper_sinks_ ? sink_tempering(after) : Tensor());
    for (size_t index = 0; index < at_inputs_.size(); ++index) at_inputs_[index].add(gradients[index]);
    at_output_.add(gradients[at_inputs_.size()]);
    return gradients.back();
  }

  void finish(const std::function<void(const SharedEvidence&)>& receive) && {
    const SublayerSpec& spec = *sublayer_.spec;
    SharedEvidence shared{.input = std::move(inputs_).finish()};
    check_activations(shared.input.covariance.diagonal(), spec.inputs[0].weight);
    const std::vector<InputStatistics> branches = std::move(branches_).finish();
    for (size_t index = 0; index < at_inputs_.size(); ++index) {
      shared.matrices.push_back(spec.inputs[index].weight);
      shared.weights.push_back(sublayer_.inputs[index].weight());
      shared.gradients.push_back(std::move(at_inputs_[index]).finish(shared.input.tokens));
      check_activations(diagonal_of(shared.gradients.back()), shared.matrices.back());
    }
    raise_to_floor(shared.gradients, sublayer_.router ? 0.1 : 1e-4);
    receive(shared);
    const Tensor at_output = std::move(at_output_).finish(shared.input.tokens);
    for (size_t index = 0; index < branches.size(); ++index) {
      receive({.input = branches[index],
               .matrices = {spec.outputs[index].weight},
               .weights = {sublayer_.outputs[index].weight()},
               .gradients = {at_output}});
    }
  }

 private:
  const Sublayer& sublayer_;
  bool temper_sinks_;
  Moments inputs_;
  BranchMoments branches_;
  std::vector<GradientMoments> at_inputs_;
  GradientMoments at_output_;
};

/// A row of the embedding is used about as often as the head expects its token, so both tables weigh their rows
/// alike, and the gradient at the first stream takes the place of the input.
void send_tables(const Model& model, const InputStatistics& head_input, const Tensor& curvature,
                 InputStatistics&& first, const std::function<void(const SharedEvidence&)>& receive) {
  const Architecture& architecture = model.architecture;
  check_activations(curvature, architecture.head_matrix());
  // Tokens that are rare in this text are common in another.
  const Tensor total = curvature.sum().clamp_min(1e-6);
  const Tensor flattened = (curvature.clamp_min(0) + (1e-3 * total / curvature.size(0))).sqrt();
  const Tensor rows = (curvature + (flattened * (total / flattened.sum()))) / 2;
  first.covariance.mul_(architecture.embedding_scale * architecture.embedding_scale / total);
  const auto send = [&](const TensorSpec& table, const InputStatistics& input) {
    receive({.input = input,
             .matrices = {table},
             .weights = {model.read(table).to(rows.device(), at::kFloat)},
             .gradients = {rows}});
  };
  if (architecture.head) {
    send(architecture.head_matrix(), head_input);
  } else {
    first.covariance.add_(head_input.covariance);
  }
  send(architecture.embedding, first);
}

}  // namespace

void measure_gradients(const Model& model, const Tensor& tokens, const GradientOptions& options,
                       const fs::path& scratch, const std::function<void(const SharedEvidence&)>& receive) {
  const size_t sublayers = model.architecture.sublayers.size();
  const Tensor own = workers().own_rows(tokens);
  const std::vector<Tensor> chunks = own.size(0) > 0 ? token_chunks(own, options.device) : std::vector<Tensor>();
  Progress progress("measuring sensitivities", static_cast<int64_t>(4 * sublayers * chunks.size()));
  Shelf streams(scratch, /*memory_bytes=*/0, options.device);
  {
    const Embedding embedding(model, options.device);
    for (size_t chunk = 0; chunk < chunks.size(); ++chunk) streams.put(key(0, chunk), embedding(chunks[chunk]));
  }
  std::vector<Tensor> gradients =
      run_decoder(model, chunks, options.device, {}, [&](size_t index, size_t chunk, const Tensor& stream) {
        if (index + 1 < sublayers) streams.put(key(index + 1, chunk), stream);
        progress.advance();
      });
  const auto [head_input, curvature] = [&] {
    HeadGradients head(model, options, workers().first_row(tokens.size(0)) * tokens.size(1));
    for (Tensor& stream : gradients) stream = head.at_stream(stream);
    return std::move(head).finish();
  }();
  for (size_t index = sublayers; index-- > 0;) {
    Sublayer sublayer(model, index, {.device = options.device});
    sublayer.prepare_backward(model);
    SublayerGradients backward(sublayer, options);
    for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
      gradients[chunk] = backward.pass_back(streams.take(key(index, chunk)), gradients[chunk]);
      progress.advance(3);
    }
    std::move(backward).finish(receive);
  }
  if (!options.tables) return;
  Moments first(model.architecture.hidden, curvature.options());
  for (const Tensor& gradient : gradients) first.add(gradient);
  send_tables(model, head_input, curvature, std::move(first).finish(), receive);
}

}  // namespace chmc
