#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "model/model.h"
#include "text/tokenizer.h"

namespace chmc {

/// [windows, length] int64: up to `count` windows spread evenly over the text from its start, or moved by a seed,
/// each opened by `bos` if there is one. A short text gives fewer windows, or one shorter one.
Tensor spread_windows(const std::vector<Token>& text, std::optional<Token> bos, int64_t count, int64_t length,
                      std::optional<uint64_t> seed);

/// What spread_windows() needs of a text that comes in pieces, in memory that does not grow with the text.
/// An ordinary text is kept whole. Of a longer one, evenly spaced excerpts are kept, and only those are tokenized.
class SpreadText {
 public:
  static constexpr size_t kWholeBytes = size_t{16} << 20;

  /// A text of up to `whole_bytes` is kept whole, and so is a longer one if the windows need much of it.
  SpreadText(int64_t count, int64_t length, size_t whole_bytes = kWholeBytes);

  void add(std::string_view piece);
  /// As spread_windows(); no rows if the text has fewer than 2 tokens.
  Tensor windows(const Model& model, std::optional<uint64_t> seed) const;
  /// [count, length]: stretches of the text that are in none of its `windows`. Where those leave too few, the rest are
  /// cut from the windows' ends, and so at least stand in a new context.
  Tensor held_out(const Model& model, const Tensor& windows, int64_t count, int64_t length) const;

 private:
  std::string_view excerpt(size_t index) const;

  int64_t count_;
  int64_t length_;
  size_t excerpt_bytes_;
  size_t most_excerpts_;
  std::string kept_;  // of the text's stretches of excerpt_bytes_, every step_-th
  size_t step_ = 1;
  size_t seen_ = 0;
};

/// About `tokens` tokens of these windows, from at least a few of them.
Tensor thin_out(const Tensor& windows, int64_t tokens);

}  // namespace chmc
