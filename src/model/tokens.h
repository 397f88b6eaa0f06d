#pragma once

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

/// Refuses two models whose predictions cannot be compared, because a token id means something else in each.
/// Their vocabularies may differ by a few last rows, which a comparison leaves out.
void check_same_vocabulary(const Model& model, const Model& reference);

/// [tokens] int64
Tensor token_tensor(std::span<const Token> tokens);

}  // namespace chmc
