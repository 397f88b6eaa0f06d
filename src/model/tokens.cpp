#include "model/tokens.h"

#include <algorithm>

#include "base/check.h"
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
