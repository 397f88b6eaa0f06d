#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace chmc {

/// A stretch of text on its way to the merges. It lives as long as the call that hands it over.
struct Piece {
  std::string_view text;
  bool opens_text;  ///< Whether nothing, not even an added token, comes before it.

  /// `part` lies within `text`.
  Piece narrowed_to(std::string_view part) const {
    return {.text = part, .opens_text = opens_text && part.data() == text.data()};
  }
};

using PieceSink = std::function<void(Piece)>;

/// The "pre_tokenizer" of a tokenizer.json: cuts text into the words that merges stay within.
class PreTokenizer {
 public:
  explicit PreTokenizer(const Json& description);

  /// Hands over the words in order, spelt as the vocabulary spells them. None is empty.
  void split(Piece piece, const PieceSink& sink) const { run_from(0, piece, sink); }

 private:
  void run_from(size_t step, Piece piece, const PieceSink& sink) const;

  std::vector<std::function<void(Piece, const PieceSink&)>> steps_;
};

}  // namespace chmc
