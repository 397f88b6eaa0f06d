#include "calibration/spread.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "model/tokens.h"
#include "text/unicode.h"

namespace chmc {
namespace {

constexpr size_t kExcerptBytesPerToken = 8;  // twice what ordinary text takes
constexpr int64_t kTokensSpoiltByACut = 8;
// Its multiples cover a range evenly, without falling in with any period.
constexpr double kGoldenRatio = 0.6180339887;

}  // namespace

Tensor spread_windows(const std::vector<Token>& text, std::optional<Token> bos, int64_t count, int64_t length,
                      std::optional<uint64_t> seed) {
  const int64_t span = std::min(length - (bos ? 1 : 0), std::ssize(text));
  count = std::min(count, std::ssize(text) / span);
  const int64_t stride = std::ssize(text) / count;
  std::mt19937_64 random(seed.value_or(0));
  std::vector<Token> tokens;
  for (int64_t index = 0; index < count; ++index) {
    const auto start =
        text.begin() + (index * stride) + (seed ? static_cast<int64_t>(random() % (stride - span + 1)) : 0);
    if (bos) tokens.push_back(*bos);
    tokens.insert(tokens.end(), start, start + span);
  }
  return token_tensor(tokens).view({count, -1});
}

SpreadText::SpreadText(int64_t count, int64_t length, size_t whole_bytes)
    : count_(count),
      length_(length),
      excerpt_bytes_(kExcerptBytesPerToken * (length + (2 * kTokensSpoiltByACut))),
      most_excerpts_(2 * std::max<size_t>(2 * count, (whole_bytes / excerpt_bytes_ / 2) + 1)) {}

void SpreadText::add(std::string_view piece) {
  while (!piece.empty()) {
    const bool is_kept = (seen_ / excerpt_bytes_) % step_ == 0;
    if (is_kept && kept_.size() == most_excerpts_ * excerpt_bytes_) {
      for (size_t index = 1; index < most_excerpts_ / 2; ++index) {
        kept_.copy(kept_.data() + (index * excerpt_bytes_), excerpt_bytes_, 2 * index * excerpt_bytes_);
      }
      kept_.resize(kept_.size() / 2);
      step_ *= 2;
    }
    const std::string_view part = piece.substr(0, excerpt_bytes_ - (seen_ % excerpt_bytes_));
    if (is_kept) kept_ += part;
    seen_ += part.size();
    piece.remove_prefix(part.size());
  }
}

std::string_view SpreadText::excerpt(size_t index) const {
  std::string_view text = std::string_view(kept_).substr(index * excerpt_bytes_, excerpt_bytes_);
  // Its first and last characters may have been cut through.
  if (index > 0) text.remove_prefix(first_character(text).size());
  return text.substr(0, character_start(text, text.size() - 1));
}

Tensor SpreadText::windows(const Model& model, std::optional<uint64_t> seed) const {
  const Tokenizer tokenizer = tokenizer_of(model);
  const auto spread = [&](const std::vector<Token>& text, std::optional<uint64_t> move) {
    if (text.size() < 2) return at::empty({0, length_}, at::kLong);
    return spread_windows(text, tokenizer.bos(), count_, length_, move);
  };
  if (step_ == 1) return spread(encode_for(model, tokenizer, kept_), seed);

  const size_t excerpts = kept_.size() / excerpt_bytes_;
  const int64_t span = length_ - (tokenizer.bos() ? 1 : 0);
  std::mt19937_64 random(seed.value_or(0));
  std::vector<Token> text;
  for (int64_t window = 0; window < count_; ++window) {
    const size_t first = window * excerpts / count_;
    const size_t choices = ((window + 1) * excerpts / count_) - first;
    const size_t pick = seed ? random() % choices : 0;
    // Text with unusually long tokens takes a second excerpt to fill a window.
    for (size_t tried = 0; tried < choices && std::ssize(text) < (window + 1) * span; ++tried) {
      const size_t index = first + ((pick + tried) % choices);
      const std::vector<Token> tokens = encode_for(model, tokenizer, excerpt(index));
      const int64_t begin = index > 0 ? kTokensSpoiltByACut : 0;
      const int64_t end =
          std::min(std::ssize(tokens) - kTokensSpoiltByACut, begin + ((window + 1) * span) - std::ssize(text));
      if (begin < end) text.insert(text.end(), tokens.begin() + begin, tokens.begin() + end);
    }
  }
  return spread(text, std::nullopt);
}

Tensor SpreadText::held_out(const Model& model, const Tensor& windows, int64_t count, int64_t length) const {
  constexpr int64_t kTriesForEach = 4;
  const Tokenizer tokenizer = tokenizer_of(model);
  const int64_t span = length - (tokenizer.bos() ? 1 : 0);
  const auto seen = elements<int64_t>(windows);
  std::vector<Tensor> stretches;
  for (int64_t attempt = 1; attempt <= kTriesForEach * count && std::ssize(stretches) < count; ++attempt) {
    const auto place = static_cast<size_t>(std::fmod(static_cast<double>(attempt) * kGoldenRatio, 1) *
                                           static_cast<double>(kept_.size()));
    const size_t first = character_start(kept_, place);
    const size_t last = character_start(
        kept_, std::min(kept_.size() - 1, first + (kExcerptBytesPerToken * (span + (2 * kTokensSpoiltByACut)))));
    const std::vector<Token> tokens = encode_for(model, tokenizer, kept_.substr(first, last - first));
    if (std::ssize(tokens) < span + (2 * kTokensSpoiltByACut)) continue;
    const Tensor stretch = token_tensor(tokens).narrow(0, kTokensSpoiltByACut, span);
    if (std::ranges::search(seen, elements<int64_t>(stretch)).empty()) stretches.push_back(stretch);
  }
  for (int64_t index = 0; std::ssize(stretches) < count; ++index) {
    const int64_t start = std::max<int64_t>(length - span, windows.size(1) - span - (index / windows.size(0)));
    stretches.push_back(windows[index % windows.size(0)].narrow(0, start, span));
  }
  const Tensor all = at::stack(stretches);
  return span < length ? at::cat({windows[0].narrow(0, 0, 1).expand({count, 1}), all}, 1) : all;
}

Tensor thin_out(const Tensor& windows, int64_t tokens) {
  constexpr int64_t kLeastWindows = 4;
  const int64_t count = std::min(windows.size(0), std::max(kLeastWindows, tokens / windows.size(1)));
  const Tensor picks = (at::arange(windows.size(0), at::kDouble) * kGoldenRatio).frac().argsort().narrow(0, 0, count);
  return windows.index_select(0, picks).slice(1, 0, std::max<int64_t>(2, tokens / count)).contiguous();
}

}  // namespace chmc
