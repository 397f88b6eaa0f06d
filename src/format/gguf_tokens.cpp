#include "format/gguf_tokens.h"

#include <map>
#include <regex>

#include "base/check.h"
#include "base/suggest.h"
#include "text/description.h"

namespace chmc {

bool names_phi3(const std::string& name) {
  const std::string lower = lower_case(name);
  return lower.find("phi-3") != std::string::npos || lower.find("phi3") != std::string::npos;
}

TokenList::TokenList(const Json& description, const Tokenizer& tokenizer, int64_t rows, bool byte_level)
    : byte_level_(byte_level), texts_(rows), types_(rows, TokenType::kUnused) {
  std::map<Token, const Json*> added;
  for (const Json& token : description.at("added_tokens")) {
    if (const auto id = tokenizer.find(token.at("content").get<std::string_view>())) added[*id] = &token;
  }
  for (const auto& [id, token] : added) add_added(id, *token);
  const Json& model = description.at("model");
  for (const auto& [text, value] : model.at("vocab").items()) {
    const Token id = token_id(value);
    if (added.contains(id)) continue;
    if (id >= rows) refuse("tokenizer.json has the id {}, but the embedding has only {} rows", id, rows);
    const bool byte = !byte_level && text.size() == 6 && text.starts_with("<0x") && text.ends_with('>');
    add(id, text, byte ? TokenType::kByte : TokenType::kNormal);
  }
  const std::optional<Token> unknown = find(setting<std::string>(model, "unk_token", ""));
  if (unknown && !byte_level) types_[*unknown] = TokenType::kUnknown;
  for (Token id = 0; id < rows; ++id) {
    if (!texts_[id].empty()) continue;
    std::string filler = fmt::format("[PAD{}]", id);
    while (ids_.contains(filler)) filler += '_';
    add(id, filler, TokenType::kUnused);
  }
}

std::optional<Token> TokenList::find(const std::string& text) const {
  const auto found = ids_.find(text);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

// llama.cpp reads a token only up to its first zero byte, and stops the process at a duplicate.
void TokenList::add(Token id, const std::string& text, TokenType type) {
  const bool placed = id < std::ssize(texts_) && texts_[id].empty() && !text.empty() &&
                      text.find('\0') == std::string::npos && ids_.emplace(text, id).second;
  if (!placed) {
    dropped_.push_back(text);
    return;
  }
  texts_[id] = text;
  types_[id] = type;
}

void TokenList::add_added(Token id, const Json& token) {
  const std::string text = token.at("content");
  if (setting(token, "special", false)) {
    add(id, text, TokenType::kControl);
  } else if (byte_level_ || text.find(kSpaceMark) == std::string::npos) {
    add(id, text, TokenType::kUserDefined);
  } else if (setting(token, "normalized", true)) {
    // llama.cpp looks for user-defined tokens in the text as it was given.
    add(id, std::regex_replace(text, std::regex(std::string(kSpaceMark)), " "), TokenType::kUserDefined);
  } else {
    // Spaces reach such a token only through the merges, and it must print as spaces.
    add(id, text, TokenType::kNormal);
  }
}

}  // namespace chmc
