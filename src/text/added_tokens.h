#pragma once

#include <bitset>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/pre_tokenizer.h"
#include "text/tokenizer.h"

namespace chmc {

/// A token that is found in the text as a whole, before any cutting or merging.
struct AddedToken {
  std::string content;
  Token id = 0;
  bool special = false;
  bool normalized = false;   ///< Looked for in the normalized text instead of the raw one.
  bool single_word = false;  ///< Not where it touches a word character.
  bool lstrip = false;       ///< Takes the whitespace before it.
  bool rstrip = false;       ///< Takes the whitespace after it.
};

/// Cuts added tokens out of a text: the leftmost first, and the longest of those that start there.
class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens = {});

  /// Appends the tokens' ids to `ids`, and between them hands the other text to `rest`.
  void cut(Piece piece, SpecialTokens special, std::vector<Token>& ids, const PieceSink& rest) const;

 private:
  const AddedToken* longest_prefix_of(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // Sorted by content; none is empty.
  std::bitset<256> first_bytes_;
};

}  // namespace chmc
