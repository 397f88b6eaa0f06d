#include "calibration/sampler.h"

#include <ATen/ops/searchsorted.h>

#include <algorithm>
#include <random>
#include <vector>

#include "base/check.h"
#include "base/progress.h"
#include "base/random.h"
#include "base/workers.h"
#include "chmc/runtime.h"
#include "model/finite.h"
#include "model/sublayer.h"
#include "model/tokens.h"
#include "text/chat.h"

namespace chmc {
namespace {

constexpr int64_t kLargestBatch = 64;  // products gain little beyond this, and the cache grows
constexpr int64_t kLeastBatch = 16;    // below this, narrower weights are the better use of memory

/// The token that the model's documents begin after, if it names one.
std::optional<Token> document_start(const Model& model) {
  for (const char* key : {"bos_token_id", "eos_token_id"}) {
    const Json id = model.config.value(key, Json());
    if (id.is_number_unsigned() && id < model.architecture.vocabulary) return id.get<Token>();
  }
  return std::nullopt;
}

/// [sequences, length], with -1 wherever the model is to choose.
Tensor openings(const Model& model, const Tokenizer& tokenizer, const SamplingOptions& options) {
  const std::optional<Token> bos = tokenizer.bos();
  const std::optional<Token> start = document_start(model);
  const std::vector<Token> chat = encode_for(model, tokenizer, chat_opening(model.side_files).value_or(""));
  const auto usable = static_cast<uint64_t>(std::min<int64_t>(tokenizer.size(), model.architecture.vocabulary));
  std::mt19937_64 random(options.seed);
  Tensor tokens = at::full({options.sequences, options.length}, -1, at::kLong);
  for (int64_t row = 0; row < options.sequences; ++row) {
    std::vector<Token> opening;
    if (bos) opening.push_back(*bos);
    if (row % 4 == 1 && !chat.empty() && std::ssize(chat) < options.length / 2) {
      opening.insert(opening.end(), chat.begin(), chat.end());
    } else if (row % 4 != 0 || !(bos || start)) {
      opening.push_back(static_cast<Token>(random() % usable));
    } else if (!bos && start) {
      opening.push_back(*start);
    }
    tokens[row].slice(0, 0, std::ssize(opening)).copy_(token_tensor(opening).slice(0, 0, options.length));
  }
  return tokens;
}

/// The whole model in memory.
class Generator {
 public:
  Generator(const Model& model, const Placement& placement)
      : model_(model), embedding_(model, placement.device), head_(model, placement) {
    for (size_t index = 0; index < model.architecture.sublayers.size(); ++index) {
      check_for_stop();
      sublayers_.emplace_back(model, index, placement);
    }
  }

  /// Fills the gaps of `tokens`, by inverting each distribution at `draws` of the same shape.
  void complete(const Tensor& tokens, const Tensor& draws, Progress& progress) const {
    std::vector<KeyValueCache> caches(sublayers_.size(), {.capacity = tokens.size(1)});
    for (int64_t position = 0; position + 1 < tokens.size(1); ++position) {
      Tensor stream = embedding_(tokens.narrow(1, position, 1), position);
      for (size_t index = 0; index < sublayers_.size(); ++index)
        stream = sublayers_[index](stream, {.cache = &caches[index]});
      const Tensor logits = head_.logits(head_.norm(stream.squeeze(1)));
      const Tensor totals = logits.softmax(1).cumsum_(1);
      const Tensor whole = totals.slice(1, -1);
      if (!whole.isfinite().all().item<bool>()) refuse_non_finite(model_);
      const Tensor drawn = at::searchsorted(totals, draws.narrow(1, position, 1).to(whole.device()) * whole).cpu();
      const Tensor next = tokens.narrow(1, position + 1, 1);
      next.copy_(at::where(next < 0, drawn, next));
      progress.advance(tokens.size(0));
    }
  }

 private:
  const Model& model_;
  Embedding embedding_;
  Head head_;
  std::vector<Sublayer> sublayers_;
};

}  // namespace

SamplingPlan plan_sampling(const Model& model, int64_t sequences, int64_t length, int64_t memory, at::Device device) {
  const Architecture& architecture = model.architecture;
  int64_t weights = architecture.head_matrix().count();
  for (const TensorSpec& spec : architecture.tensors()) weights += spec.block >= 0 ? spec.count() : 0;
  const auto stored = static_cast<int64_t>(c10::elementSize(model.float_type));
  const int64_t each = (8 * length * architecture.blocks() * architecture.key_value_heads * architecture.head_width) +
                       (8 * architecture.vocabulary);
  int64_t least = 0;
  for (const auto& [precision, width] :
       {std::pair(Precision::kFloat, int64_t{4}), {Precision::kStored, stored}, {Precision::kByte, 1}}) {
    if (precision == Precision::kFloat && uses_fixed_point(device)) continue;  // The narrow form is the fast one.
    const int64_t fixed = (weights * width) + (architecture.embedding.count() * stored);
    const int64_t most = std::min({(memory - fixed) / each, sequences, kLargestBatch});
    least = fixed + each;
    if (most < (precision == Precision::kByte ? 1 : std::min(sequences, kLeastBatch))) continue;
    const int64_t batch = ceil_divide(sequences, ceil_divide(sequences, most));
    return {.precision = precision, .batch = batch, .bytes = fixed + (batch * each)};
  }
  refuse(
      "sampling text from {} needs {} more memory; raise --max-memory, or give text with --calibration FILE and "
      "--eval-text FILE",
      model.name, size_text(least - memory));
}

Tensor sample_text(const Model& model, const Tokenizer& tokenizer, const SamplingOptions& options) {
  const Tensor own = workers().own_rows(openings(model, tokenizer, options));
  Progress progress(options.stage, own.size(0) * (options.length - 1));
  const Tensor draws = workers().own_rows(Random(options.seed).uniform({options.sequences, options.length}));
  const Generator generator(model, {.device = options.device, .precision = options.plan.precision});
  for (int64_t first = 0; first < own.size(0); first += options.plan.batch) {
    const int64_t last = first + options.plan.batch;
    generator.complete(own.slice(0, first, last), draws.slice(0, first, last), progress);
  }
  Tensor tokens = at::zeros({options.sequences, options.length}, at::kLong);
  workers().own_rows(tokens).copy_(own);
  workers().sum(tokens);
  return tokens;
}

}  // namespace chmc
