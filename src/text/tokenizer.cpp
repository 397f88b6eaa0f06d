#include "text/tokenizer.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "base/check.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/description.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"
#include "text/unicode.h"

namespace chmc {
namespace {

constexpr size_t kMaxAddedTokenBytes = 4096;

using AddedTokens = std::map<std::string, AddedToken, std::less<>>;

/// The `tokenizers` library ignores the ids that the file gives: it numbers new tokens on from the vocabulary.
AddedTokens read_added_tokens(const Json& description, const Bpe& model) {
  AddedTokens tokens;
  if (!description.contains("added_tokens")) return tokens;
  Token next_id = model.entries();
  for (const Json& entry : elements(description.at("added_tokens"))) {
    const std::string& content = text_setting(entry, "content", kMaxAddedTokenBytes);
    if (content.empty()) continue;
    const auto [place, is_new] = tokens.try_emplace(content);
    AddedToken& token = place->second;
    if (is_new) token.id = model.find(content).value_or(next_id);
    next_id = std::max(next_id, token.id + 1);
    token.content = content;
    token.special = setting(entry, "special", false);
    token.normalized = setting(entry, "normalized", !token.special);
    token.single_word = setting(entry, "single_word", false);
    token.lstrip = setting(entry, "lstrip", false);
    token.rstrip = setting(entry, "rstrip", false);
  }
  return tokens;
}

/// The ids that a TemplateProcessing puts before a single text.
std::vector<Token> template_prefix(const Json& processor) {
  std::vector<Token> prefix;
  for (const Json& item : elements(processor.at("single"))) {
    if (item.contains("Sequence")) break;
    const auto name = item.at("SpecialToken").at("id").get<std::string>();
    for (const Json& id : elements(processor.at("special_tokens").at(name).at("ids"))) prefix.push_back(token_id(id));
  }
  return prefix;
}

std::optional<Token> read_bos(const Json& description, Token size) {
  std::optional<Token> bos;
  for (const Json* processor : components(description, "post_processor", "processors")) {
    const auto type = processor->at("type").get<std::string>();
    if (type == "ByteLevel") continue;  // It changes only offsets.
    if (type != "TemplateProcessing") refuse("tokenizer.json: the post-processor {:?} is not supported", type);
    for (const Token id : template_prefix(*processor)) {
      if (bos) refuse("tokenizer.json: a post-processor that puts several tokens before the text is not supported");
      if (id >= size) refuse("tokenizer.json: the post-processor's token {} is not in the vocabulary", id);
      bos = id;
    }
  }
  return bos;
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(const Json& description)
      : model(description.at("model")),
        normalizer(description),
        pre_tokenizer(description),
        added(read_added_tokens(description, model)),
        size(model.size()) {
    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (auto [content, token] : added) {
      size = std::max(size, token.id + 1);
      if (token.normalized) token.content = normalizer.apply(content);
      (token.normalized ? normalized : raw).push_back(std::move(token));
    }
    in_raw_text = AddedTokenFinder(std::move(raw));
    in_normalized_text = AddedTokenFinder(std::move(normalized));
    bos = read_bos(description, size);
  }

  Bpe model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  AddedTokens added;
  Token size;
  AddedTokenFinder in_raw_text;
  AddedTokenFinder in_normalized_text;
  std::optional<Token> bos;
};

Tokenizer::Tokenizer(const Json& description) {
  try {
    parts_ = std::make_shared<const Parts>(description);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    refuse("tokenizer.json is malformed: {}", message.substr(message.find("] ") + 2));
  }
}

std::vector<Token> Tokenizer::encode(std::string_view text, SpecialTokens special) const {
  if (const auto offset = find_invalid_utf8(text)) refuse("the text is not valid UTF-8 at byte {}", *offset);
  Bpe::Output output;
  const PieceSink merge = [&](Piece word) { parts_->model.encode(word.text, output); };
  const PieceSink split = [&](Piece normal) { parts_->pre_tokenizer.split(normal, merge); };
  const PieceSink normalize = [&](Piece raw) {
    const std::string normal = parts_->normalizer.apply(raw.text);
    parts_->in_normalized_text.cut({.text = normal, .opens_text = raw.opens_text}, special, output.ids, split);
  };
  parts_->in_raw_text.cut({.text = text, .opens_text = true}, special, output.ids, normalize);
  return std::move(output.ids);
}

std::optional<Token> Tokenizer::bos() const { return parts_->bos; }

std::optional<Token> Tokenizer::find(std::string_view token) const {
  const auto added = parts_->added.find(token);
  return added == parts_->added.end() ? parts_->model.find(token) : added->second.id;
}

Token Tokenizer::size() const { return parts_->size; }

}  // namespace chmc
