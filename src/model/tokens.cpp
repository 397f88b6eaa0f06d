#include "model/tokens.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "text/pattern.h"
#include "text/tokenizer_files.h"

namespace chmc {
namespace {

void check_token(const Model& model, Token token) {
  if (token < model.architecture.vocabulary) return;
  refuse("the tokenizer of {} gives token {}, but its embedding has only {} rows", model.name, token,
         model.architecture.vocabulary);
}

}  // namespace

Tokenizer tokenizer_of(const Model& model) {
  if (!model.side_files.contains("tokenizer.json")) {
    refuse("{} has no tokenizer.json; transformers writes one with AutoTokenizer's save_pretrained", model.name);
  }
  Tokenizer tokenizer(tokenizer_description(model.side_files));
  check_token(model, tokenizer.bos().value_or(0));
  return tokenizer;
}

std::vector<Token> encode_for(const Model& model, const Tokenizer& tokenizer, std::string_view text,
                              SpecialTokens special) {
  std::vector<Token> tokens = tokenizer.encode(text, special);
  if (!tokens.empty()) check_token(model, std::ranges::max(tokens));
  return tokens;
}

LeadingTokens::LeadingTokens(Tokenizer tokenizer, size_t count, SpecialTokens special)
    : tokenizer_(std::move(tokenizer)), count_(count), special_(special) {}

// A cut can change the tokens before it. They count as settled once a long stretch of further text has left them alone.
// Patterns and added tokens look to the end of a run of spaces, digits or marks, so the stretch must not be one.
bool LeadingTokens::add(std::string_view piece) {
  constexpr size_t kLeastStretch = size_t{1} << 15;
  static const Pattern kEndsRuns(R"([^\p{White_Space}\p{N}\p{M}])");
  if (settled_) return false;
  text_ += piece;
  const bool had_enough = tokens_.size() == count_;
  if (count_ == 0 || text_.size() < tried_ + std::max(kLeastStretch, had_enough ? tried_ / 4 : tried_)) return true;
  std::vector<Token> tokens = tokenizer_.encode(text_, special_);
  tokens.resize(std::min(tokens.size(), count_));
  settled_ = had_enough && tokens == tokens_ && kEndsRuns.occurs_in(std::string_view(text_).substr(tried_));
  tokens_ = std::move(tokens);
  tried_ = text_.size();
  return !settled_;
}

std::vector<Token> LeadingTokens::take_for(const Model& model) {
  if (!settled_) tokens_ = tokenizer_.encode(std::exchange(text_, {}), special_);
  if (count_ > 0) tokens_.resize(std::min(tokens_.size(), count_));
  if (!tokens_.empty()) check_token(model, std::ranges::max(tokens_));
  return std::move(tokens_);
}

void check_same_vocabulary(const Model& model, const Model& reference) {
  const int64_t size = model.architecture.vocabulary;
  // Converters trim the rows that only pad a vocabulary.
  if (100 * std::abs(size - reference.architecture.vocabulary) > size) {
    refuse("{} has {} tokens and the reference {} has {}", model.name, size, reference.name,
           reference.architecture.vocabulary);
  }
  const auto file = model.side_files.find("tokenizer.json");
  if (file == model.side_files.end() || std::ranges::count(reference.side_files, *file) > 0) return;
  constexpr std::string_view kProbe = "The quick brown fox jumps over the lazy dog";
  if (tokenizer_of(model).encode(kProbe) != tokenizer_of(reference).encode(kProbe)) {
    refuse("{} and the reference {} have different tokenizers", model.name, reference.name);
  }
}

Tensor token_tensor(std::span<const Token> tokens) {
  return at::tensor(at::ArrayRef(tokens.data(), tokens.size())).to(at::kLong);
}

}  // namespace chmc
