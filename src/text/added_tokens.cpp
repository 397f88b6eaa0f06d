#include "text/added_tokens.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "text/pattern.h"
#include "text/unicode.h"

namespace chmc {
namespace {

bool is_space(std::string_view character) {
  static const Pattern kSpace(R"(\p{White_Space})");
  return kSpace.occurs_in(character);
}

bool touches_word(std::string_view before, std::string_view after) {
  static const Pattern kWord(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return (!before.empty() && kWord.occurs_in(last_character(before))) ||
         (!after.empty() && kWord.occurs_in(first_character(after)));
}

std::string_view without_last_spaces(std::string_view text) {
  while (!text.empty() && is_space(last_character(text))) text.remove_suffix(last_character(text).size());
  return text;
}

size_t skip_spaces(std::string_view text, size_t offset) {
  while (offset < text.size() && is_space(first_character(text.substr(offset)))) {
    offset += first_character(text.substr(offset)).size();
  }
  return offset;
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::ranges::stable_sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.content.front()));
}

const AddedToken* AddedTokenFinder::longest_prefix_of(std::string_view text) const {
  if (!first_bytes_[static_cast<uint8_t>(text.front())]) return nullptr;
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;  // Those that agree with the text before `offset`.
  for (size_t offset = 0; offset < text.size() && !candidates.empty(); ++offset) {
    const auto byte_at_offset = [offset](const AddedToken& token) {
      return offset < token.content.size() ? int{static_cast<uint8_t>(token.content[offset])} : -1;
    };
    candidates = std::ranges::equal_range(candidates, int{static_cast<uint8_t>(text[offset])}, {}, byte_at_offset);
    if (!candidates.empty() && candidates.front().content.size() == offset + 1) longest = candidates.data();
  }
  return longest;
}

void AddedTokenFinder::cut(Piece piece, SpecialTokens special, std::vector<Token>& ids, const PieceSink& rest) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  for (size_t offset = 0; offset < text.size();) {
    const AddedToken* token = longest_prefix_of(text.substr(offset));
    const size_t begin = offset;
    offset += token != nullptr ? token->content.size() : 1;
    if (token == nullptr || (token->special && special == SpecialTokens::kPlainText)) continue;
    if (token->single_word && touches_word(text.substr(0, begin), text.substr(offset))) continue;
    if (done < begin) {
      const std::string_view before = text.substr(done, begin - done);
      rest(piece.narrowed_to(token->lstrip ? without_last_spaces(before) : before));
    }
    ids.push_back(token->id);
    done = token->rstrip ? skip_spaces(text, std::max(done, offset)) : offset;
  }
  rest(piece.narrowed_to(text.substr(done)));
}

}  // namespace chmc
