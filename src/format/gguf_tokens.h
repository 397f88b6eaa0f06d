#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/json.h"
#include "text/tokenizer.h"

namespace chmc {

/// The values of tokenizer.ggml.token_type.
enum class TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

/// U+2581, which stands for a space in a SentencePiece-style vocabulary.
constexpr std::string_view kSpaceMark = "\u2581";

/// Whether under this general.name llama.cpp lets added tokens absorb the whitespace after them.
bool names_phi3(const std::string& name);

/// The added tokens that absorb nothing even then.
constexpr std::array<std::string_view, 3> kUnstrippedPhi3Tokens = {"<unk>", "<s>", "<|endoftext|>"};

/// The tokens of a tokenizer.json as llama.cpp wants them: one for each row of the embedding, and all different.
class TokenList {
 public:
  /// `tokenizer` is made from `description`.
  TokenList(const Json& description, const Tokenizer& tokenizer, int64_t rows, bool byte_level);

  const std::vector<std::string>& texts() const { return texts_; }
  const std::vector<TokenType>& types() const { return types_; }
  /// The texts that found no place.
  const std::vector<std::string>& dropped() const { return dropped_; }
  std::optional<Token> find(const std::string& text) const;

 private:
  void add(Token id, const std::string& text, TokenType type);
  void add_added(Token id, const Json& token);

  bool byte_level_;
  std::vector<std::string> texts_;
  std::vector<TokenType> types_;
  std::unordered_map<std::string, Token> ids_;
  std::vector<std::string> dropped_;
};

}  // namespace chmc
