#include "text/bpe.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <utility>

#include "base/check.h"
#include "text/description.h"
#include "text/unicode.h"

namespace chmc {
namespace {

constexpr size_t kShortWordBytes = 64;
constexpr size_t kMaxSeenWords = size_t{1} << 20;
constexpr Token kMergedAway = -1;

uint64_t pair_key(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

void refuse_other_models(const Json& model) {
  // The oldest files name no type.
  const auto type = setting<std::string>(model, "type", "BPE");
  if (type != "BPE") refuse("tokenizer.json: the model {:?} is not supported, only BPE", type);
  if (setting(model, "dropout", 0.0) != 0) refuse("tokenizer.json: BPE dropout is not supported");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!setting<std::string>(model, key, "").empty()) refuse("tokenizer.json: BPE {} is not supported", key);
  }
}

}  // namespace

Bpe::Bpe(const Json& model)
    : unknown_(setting<std::string>(model, "unk_token", "")),
      fuse_unknown_(setting(model, "fuse_unk", false)),
      ignore_merges_(setting(model, "ignore_merges", false)) {
  refuse_other_models(model);
  const auto& vocabulary = model.at("vocab").get_ref<const Json::object_t&>();
  vocabulary_.reserve(vocabulary.size());
  for (const auto& [token, value] : vocabulary) {
    const Token id = token_id(value);
    vocabulary_.emplace(token, id);
    size_ = std::max(size_, id + 1);
  }
  const auto merges = merges_of(model);
  merges_.reserve(merges.size());
  for (uint32_t rank = 0; rank < merges.size(); ++rank) add_merge(merges[rank].first, merges[rank].second, rank);
  if (setting(model, "byte_fallback", false)) {
    for (size_t byte = 0; byte < byte_tokens_.size(); ++byte)
      byte_tokens_[byte] = find(fmt::format("<0x{:02X}>", byte));
  }
}

void Bpe::add_merge(std::string_view left, std::string_view right, uint32_t rank) {
  const auto id_of = [&](std::string_view token) {
    const auto id = find(token);
    if (!id) refuse("tokenizer.json: merge {} needs {:?}, which is not in the vocabulary", rank + 1, token);
    return *id;
  };
  const Token left_id = id_of(left);
  const Token right_id = id_of(right);
  merges_[pair_key(left_id, right_id)] = {.rank = rank, .result = id_of(std::string(left).append(right))};
  if (!left.empty() && !right.empty()) {
    joints_.insert(pair_key(code_point(last_character(left)), code_point(first_character(right))));
  }
}

std::optional<Token> Bpe::find(std::string_view token) const {
  const auto found = vocabulary_.find(token);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

const Bpe::Merge* Bpe::find_merge(Token left, Token right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

bool Bpe::can_cut_between(std::string_view left, std::string_view right) const {
  return !joints_.contains(pair_key(code_point(left), code_point(right))) && find(left) && find(right);
}

void Bpe::encode(std::string_view word, Output& output) const {
  if (const auto whole = ignore_merges_ ? find(word) : std::nullopt) {
    output.ids.push_back(*whole);
    return;
  }
  // SentencePiece-style tokenizers hand over a whole text as one word. Its parts between two characters that no
  // merge joins are independent, and about as short and as repetitive as real words.
  size_t begin = 0;
  if (word.size() > kShortWordBytes) {
    std::string_view left = first_character(word);
    for (size_t offset = left.size(); offset < word.size(); offset += left.size()) {
      const std::string_view right = first_character(word.substr(offset));
      if (can_cut_between(left, right)) {
        encode_part(word.substr(begin, offset - begin), output);
        begin = offset;
      }
      left = right;
    }
  }
  encode_part(word.substr(begin), output);
}

void Bpe::encode_part(std::string_view part, Output& output) const {
  std::vector<Token>& ids = output.ids;
  if (const auto seen = output.seen.find(part); seen != output.seen.end()) {
    for (size_t i = 0; i < seen->second.count; ++i) ids.push_back(ids[seen->second.begin + i]);
    return;
  }
  std::vector<Token> symbols = first_symbols(part);
  merge(symbols);
  if (part.size() <= kShortWordBytes && output.seen.size() < kMaxSeenWords) {
    output.seen.emplace(part, Output::Place{.begin = ids.size(), .count = symbols.size()});
  }
  ids.insert(ids.end(), symbols.begin(), symbols.end());
}

bool Bpe::append_bytes(std::string_view character, std::vector<Token>& symbols) const {
  const size_t before = symbols.size();
  for (const char byte : character) {
    const auto& token = byte_tokens_[static_cast<uint8_t>(byte)];
    if (!token) {
      symbols.resize(before);
      return false;
    }
    symbols.push_back(*token);
  }
  return true;
}

std::vector<Token> Bpe::first_symbols(std::string_view part) const {
  std::vector<Token> symbols;
  // As in the `tokenizers` library, an unknown token waits behind any byte tokens that follow it.
  bool unknown_waits = false;
  const auto flush = [&] {
    if (!std::exchange(unknown_waits, false)) return;
    const auto id = find(unknown_);
    if (!id) refuse("tokenizer.json: the unk_token {:?} is not in the vocabulary", unknown_);
    symbols.push_back(*id);
  };
  while (!part.empty()) {
    const std::string_view character = first_character(part);
    part.remove_prefix(character.size());
    if (const auto id = find(character)) {
      flush();
      symbols.push_back(*id);
    } else if (!append_bytes(character, symbols) && !unknown_.empty()) {
      if (!fuse_unknown_) flush();
      unknown_waits = true;
    }
  }
  flush();
  return symbols;
}

void Bpe::merge(std::vector<Token>& symbols) const {
  // The symbols that are left form a linked list; the queue offers the lowest rank, and of those the leftmost.
  const auto count = std::ssize(symbols);
  std::vector<int64_t> previous(count);
  std::vector<int64_t> next(count);
  std::iota(previous.begin(), previous.end(), -1);
  std::iota(next.begin(), next.end(), 1);
  const auto merge_at = [&](int64_t left) {
    return left < 0 || next[left] == count ? nullptr : find_merge(symbols[left], symbols[next[left]]);
  };
  using Candidate = std::pair<uint32_t, int64_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto offer = [&](int64_t left) {
    if (const Merge* found = merge_at(left)) queue.emplace(found->rank, left);
  };
  for (int64_t left = 0; left < count; ++left) offer(left);
  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    const Merge* found = merge_at(left);
    if (found == nullptr || found->rank != rank) continue;  // One of the two has merged since.
    symbols[left] = found->result;
    symbols[next[left]] = kMergedAway;
    next[left] = next[next[left]];
    if (next[left] < count) previous[next[left]] = left;
    offer(previous[left]);
    offer(left);
  }
  std::erase(symbols, kMergedAway);
}

}  // namespace chmc
