#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/json.h"
#include "text/tokenizer.h"

namespace chmc {

/// The "model" of a tokenizer.json: a vocabulary, and ranked merges that turn a word's characters into its tokens.
class Bpe {
  struct StringHash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  template <typename Value>
  using StringMap = std::unordered_map<std::string, Value, StringHash, std::equal_to<>>;

 public:
  /// The ids of one text so far.
  struct Output {
    struct Place {
      size_t begin;
      size_t count;
    };
    std::vector<Token> ids;
    StringMap<Place> seen;  ///< Where in `ids` a word first came, so that it is merged only once.
  };

  explicit Bpe(const Json& model);

  void encode(std::string_view word, Output& output) const;
  std::optional<Token> find(std::string_view token) const;
  Token entries() const { return static_cast<Token>(vocabulary_.size()); }
  /// One more than the highest id.
  Token size() const { return size_; }

 private:
  struct Merge {
    uint32_t rank;
    Token result;
  };

  void add_merge(std::string_view left, std::string_view right, uint32_t rank);
  const Merge* find_merge(Token left, Token right) const;
  bool can_cut_between(std::string_view left, std::string_view right) const;
  void encode_part(std::string_view part, Output& output) const;
  bool append_bytes(std::string_view character, std::vector<Token>& symbols) const;
  std::vector<Token> first_symbols(std::string_view part) const;
  void merge(std::vector<Token>& symbols) const;

  StringMap<Token> vocabulary_;
  std::unordered_map<uint64_t, Merge> merges_;  // By the pair of ids.
  std::unordered_set<uint64_t> joints_;         // The pairs of code points between which some merge joins.
  std::array<std::optional<Token>, 256> byte_tokens_;
  std::string unknown_;  // If empty, unknown characters are dropped.
  bool fuse_unknown_;
  bool ignore_merges_;
  Token size_ = 0;
};

}  // namespace chmc
