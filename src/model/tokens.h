#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "model/model.h"
#include "text/tokenizer.h"

namespace chmc {

/// Refuses a model without a tokenizer.json.
Tokenizer tokenizer_of(const Model& model);

/// The text's tokens. Refuses one that the model's embedding has no row for.
std::vector<Token> encode_for(const Model& model, const Tokenizer& tokenizer, std::string_view text,
                              SpecialTokens special = SpecialTokens::kParsed);

/// The first tokens of a text that comes in pieces: those that tokenizing all of it would give.
class LeadingTokens {
 public:
  /// With a `count` of 0, all of them.
  LeadingTokens(Tokenizer tokenizer, size_t count, SpecialTokens special);

  /// Takes whole characters, and says whether more text could still change the tokens.
  bool add(std::string_view piece);
  /// Refuses one that the model's embedding has no row for.
  std::vector<Token> take_for(const Model& model);

 private:
  Tokenizer tokenizer_;
  size_t count_;
  SpecialTokens special_;
  std::string text_;
  std::vector<Token> tokens_;  // of the text up to `tried_`
  size_t tried_ = 0;
  bool settled_ = false;
};

/// Refuses two models whose predictions cannot be compared, because a token id means something else in each.
/// Their vocabularies may differ by a few last rows, which a comparison leaves out.
void check_same_vocabulary(const Model& model, const Model& reference);

/// [tokens] int64
Tensor token_tensor(std::span<const Token> tokens);

}  // namespace chmc
