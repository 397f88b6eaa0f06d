#include "format/gguf_vocabulary.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <regex>
#include <unordered_map>
#include <utility>

#include "base/check.h"
#include "format/gguf_pre_tokenizer.h"
#include "text/chat.h"
#include "text/description.h"
#include "text/tokenizer.h"

namespace chmc {
namespace {

using Merge = std::pair<std::string, std::string>;

Json side_json(const Model& model, const std::string& name) {
  const auto file = model.side_files.find(name);
  const Json parsed = file == model.side_files.end() ? Json() : parse_json(file->second, name);
  return parsed.is_object() ? parsed : Json::object();
}

std::vector<Merge> merges_of(const Json& tokenizer) {
  std::vector<Merge> merges;
  for (const Json& merge : tokenizer.at("model").at("merges")) {
    if (merge.is_array()) {
      merges.emplace_back(merge.at(0), merge.at(1));
    } else {
      const std::string joined = merge;
      const size_t space = joined.find(' ');
      merges.emplace_back(joined.substr(0, space), joined.substr(space + 1));
    }
  }
  return merges;
}

/// The tokens of a tokenizer.json as llama.cpp wants them: one for each row of the embedding, and all different.
class TokenList {
 public:
  TokenList(const Json& tokenizer, int64_t rows, bool byte_level)
      : byte_level_(byte_level), texts_(rows), types_(rows, TokenType::kUnused) {
    std::map<int64_t, const Json*> added;
    if (const auto list = tokenizer.find("added_tokens"); list != tokenizer.end()) {
      for (const Json& token : *list) added[token.at("id")] = &token;
    }
    for (const auto& [id, token] : added) add_added(id, *token);
    for (const auto& [text, id] : tokenizer.at("model").at("vocab").items()) {
      if (added.contains(id)) continue;
      if (id >= rows) refuse("tokenizer.json has the id {}, but the embedding has only {} rows", id.dump(), rows);
      const bool byte = !byte_level && text.size() == 6 && text.starts_with("<0x") && text.ends_with('>');
      add(id, text, byte ? TokenType::kByte : TokenType::kNormal);
    }
    const std::optional<int64_t> unknown = find(tokenizer.at("model").value("unk_token", Json()));
    if (unknown && !byte_level) types_[*unknown] = TokenType::kUnknown;
    for (int64_t id = 0; id < rows; ++id) {
      for (std::string filler = fmt::format("[PAD{}]", id); texts_[id].empty(); filler += '_') {
        add(id, filler, TokenType::kUnused);
      }
    }
  }

  const std::vector<std::string>& texts() const { return texts_; }
  const std::vector<TokenType>& types() const { return types_; }
  const std::vector<std::string>& dropped() const { return dropped_; }

  /// Takes a token's text, or an added token with its text under "content".
  std::optional<int64_t> find(const Json& token) const {
    const Json text = token.is_object() ? token.value("content", Json()) : token;
    const auto found = text.is_string() ? ids_.find(text) : ids_.end();
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  /// llama.cpp reads a token only up to its first zero byte, and stops the process at a duplicate.
  void add(int64_t id, const std::string& text, TokenType type) {
    const bool placed = id >= 0 && id < std::ssize(texts_) && texts_[id].empty() && !text.empty() &&
                        text.find('\0') == std::string::npos && ids_.emplace(text, id).second;
    if (!placed) {
      dropped_.push_back(text);
      return;
    }
    texts_[id] = text;
    types_[id] = type;
  }

  void add_added(int64_t id, const Json& token) {
    const std::string text = token.at("content");
    if (setting(token, "special", false) || (text.starts_with("<|") && text.ends_with("|>"))) {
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

  bool byte_level_;
  std::vector<std::string> texts_;
  std::vector<TokenType> types_;
  std::unordered_map<std::string, int64_t> ids_;
  std::vector<std::string> dropped_;
};

std::string pre_tokenizer_name(const Json& tokenizer, const std::string& wanted, std::vector<std::string>& warnings) {
  if (!wanted.empty()) {
    if (find_pre_tokenizer(wanted) == nullptr) {
      warnings.push_back(fmt::format("llama.cpp will load the file only if it knows the pre-tokenizer '{}'", wanted));
    }
    return wanted;
  }
  const GgufPreTokenizer* match = match_pre_tokenizer(tokenizer);
  if (match == nullptr) {
    refuse(
        "the normalizer and pre_tokenizer of tokenizer.json match none that llama.cpp is known to have; if it has "
        "them, give their tokenizer.ggml.pre with --pre-tokenizer");
  }
  if (match->ignore_merges != setting(tokenizer.at("model"), "ignore_merges", false)) {
    warnings.emplace_back("llama.cpp cannot follow this tokenizer's ignore_merges, so rare words may get other ids");
  }
  return match->names.front();
}

Json byte_level_keys(const Json& tokenizer, const std::string& pre) {
  Json merges = Json::array();
  for (const auto& [left, right] : merges_of(tokenizer)) merges.push_back(fmt::format("{} {}", left, right));
  return {{"model", "gpt2"}, {"pre", pre}, {"merges", std::move(merges)}};
}

/// Whether a SentencePiece-style tokenizer puts a space before the text. Refuses steps that do more than that and
/// marking spaces.
bool adds_space_prefix(const Json& tokenizer, const TokenList& tokens) {
  const Json mark = kSpaceMark;
  const Json space = {{"String", " "}};
  const bool marks_inside_tokens = std::ranges::any_of(
      tokens.texts(), [](const std::string& text) { return text.find(kSpaceMark, 1) != std::string::npos; });
  std::vector<const Json*> steps = components(tokenizer, "normalizer", "normalizers");
  std::ranges::copy(components(tokenizer, "pre_tokenizer", "pretokenizers"), std::back_inserter(steps));
  bool prefix = false;
  bool marked = false;
  for (const Json* step : steps) {
    const std::string type = step->at("type");
    if (type == "Prepend" && step->at("prepend") == mark) {
      prefix = true;
    } else if (type == "Replace" && step->at("pattern") == space && step->at("content") == mark) {
      marked = true;
    } else if (type == "Metaspace" && step->at("replacement") == mark &&
               !(setting(*step, "split", true) && marks_inside_tokens)) {
      prefix |= setting(*step, "add_prefix_space", true) && step->value("prepend_scheme", Json()) != "never";
      marked = true;
    } else if (type != "NFC" && (type != "Split" || !marked || step->at("pattern") != space)) {
      refuse("llama.cpp cannot follow the {} step of tokenizer.json", type);
    }
  }
  if (!marked) refuse("llama.cpp takes only byte-level and SentencePiece-style tokenizers; tokenizer.json is neither");
  return prefix;
}

Json sentencepiece_keys(const Json& tokenizer, const TokenList& tokens) {
  const bool prefix = adds_space_prefix(tokenizer, tokens);
  for (int byte = 0; byte < 256; ++byte) {
    if (!tokens.find(fmt::format("<0x{:02X}>", byte)) && !tokens.find(std::string(1, static_cast<char>(byte)))) {
      refuse("llama.cpp needs byte_fallback, and tokenizer.json has no token <0x{:02X}>", byte);
    }
  }
  // llama.cpp joins first the pair whose token scores highest, so a token scores minus the rank of its first merge.
  const std::vector<Merge> merges = merges_of(tokenizer);
  std::vector<double> scores(tokens.texts().size(), -static_cast<double>(merges.size()));
  for (int64_t rank = std::ssize(merges) - 1; rank >= 0; --rank) {
    if (const auto id = tokens.find(merges[rank].first + merges[rank].second)) scores[*id] = static_cast<double>(-rank);
  }
  return {{"model", "llama"}, {"pre", "default"}, {"scores", scores}, {"add_space_prefix", prefix}};
}

/// The valid ids in a config's entry, which may be one id, a list or null.
std::vector<int64_t> listed_ids(const Json& config, const std::string& key, int64_t rows) {
  std::vector<int64_t> ids;
  for (const Json& id : config.value(key, Json())) {
    if (id.is_number_integer() && id >= 0 && id < rows) ids.push_back(id);
  }
  return ids;
}

/// By their names in GGUF, the ids that the model's files give each special token, the most trusted first.
std::map<std::string, std::vector<int64_t>> special_ids(const Model& model, const TokenList& tokens) {
  const Json configs = {side_json(model, "generation_config.json"), model.config};
  const Json maps = {side_json(model, "tokenizer_config.json"), side_json(model, "special_tokens_map.json")};
  std::map<std::string, std::vector<int64_t>> special;
  for (const auto& [name, gguf_name] : kSpecialTokenNames) {
    std::vector<int64_t>& ids = special[gguf_name];
    const auto add = [&](int64_t id) {
      if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
    };
    for (const Json& map : maps) {
      if (const auto id = tokens.find(map.value(fmt::format("{}_token", name), Json())); id && ids.empty()) add(*id);
    }
    for (const Json& config : configs) {
      std::ranges::for_each(listed_ids(config, fmt::format("{}_token_id", name), std::ssize(tokens.texts())), add);
    }
  }
  return special;
}

bool adds_eos(const Json& tokenizer) {
  return std::ranges::any_of(components(tokenizer, "post_processor", "processors"), [](const Json* step) {
    const Json single = step->value("single", Json::array());
    return !single.empty() && single.back().contains("SpecialToken");
  });
}

Json special_keys(const Model& model, const Json& tokenizer, std::optional<Token> bos, const TokenList& tokens) {
  std::map<std::string, std::vector<int64_t>> special = special_ids(model, tokens);
  std::vector<int64_t>& stops = special["eos"];
  if (bos) special["bos"] = {*bos};
  // Without these two, llama.cpp would take ordinary tokens for them.
  if (stops.empty()) stops = {special["bos"].empty() ? std::ssize(tokens.texts()) - 1 : special["bos"].front()};
  if (special["bos"].empty()) special["bos"] = stops;
  Json keys = {{"add_bos_token", bos.has_value()}, {"add_eos_token", adds_eos(tokenizer)}};
  for (const auto& [name, ids] : special) {
    if (!ids.empty()) keys[name + "_token_id"] = ids.front();
  }
  // llama.cpp also stops at these two; Ollama reads the list.
  if (stops.size() > 1) keys.update({{"eot_token_id", stops[1]}, {"eos_token_ids", stops}});
  if (stops.size() > 2) keys["eom_token_id"] = stops[2];
  return keys;
}

/// The model's name, changed if llama.cpp would conclude the wrong thing about the tokenizer from it.
std::string general_name(const Model& model, const Json& tokenizer, const TokenList& tokens) {
  const auto has = [&](std::string_view text) { return tokens.find(text).has_value(); };
  const bool strips = has("</s>") && std::ranges::all_of(kUnstrippedPhi3Tokens, has) &&
                      std::ranges::any_of(tokenizer.value("added_tokens", Json::array()),
                                          [](const Json& token) { return setting(token, "rstrip", false); });
  if (strips) return names_phi3(model.name) ? model.name : model.name + " (Phi-3 tokenizer)";
  return std::regex_replace(model.name, std::regex("(phi)-?3", std::regex::icase), "$1 3");
}

Json chat_keys(const Model& model) {
  Json keys = Json::object();
  for (const auto& [name, text] : chat_templates(model.side_files)) {
    keys[name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name] = text;
    if (name != "default") keys["tokenizer.chat_templates"].push_back(name);
  }
  const Json generation = side_json(model, "generation_config.json");
  const auto top_k = generation.value("top_k", Json());
  if (top_k.is_number_unsigned()) keys["general.sampling.top_k"] = top_k.get<uint32_t>();
  for (const auto& [name, gguf_name] : std::map<std::string, std::string>{
           {"temperature", "temp"}, {"top_p", "top_p"}, {"min_p", "min_p"}, {"repetition_penalty", "penalty_repeat"}}) {
    const Json value = generation.value(name, Json());
    if (value.is_number()) keys["general.sampling." + gguf_name] = value.get<double>();
  }
  return keys;
}

}  // namespace

void add_vocabulary(const Model& model, const std::string& pre_tokenizer, GgufSettings& settings) try {
  const Json tokenizer = side_json(model, "tokenizer.json");
  const std::optional<Token> bos = Tokenizer(tokenizer).bos();
  const bool byte_level = std::ranges::any_of(components(tokenizer, "pre_tokenizer", "pretokenizers"),
                                              [](const Json* step) { return step->at("type") == "ByteLevel"; });
  if (!byte_level && !pre_tokenizer.empty()) refuse("--pre-tokenizer applies only to byte-level tokenizers");
  const TokenList tokens(tokenizer, model.architecture.vocabulary, byte_level);
  if (!tokens.dropped().empty()) {
    settings.warnings.push_back(fmt::format("GGUF has no place for {} of the tokens, such as {:?}; they are left out",
                                            tokens.dropped().size(), tokens.dropped().front()));
  }
  Json keys = byte_level ? byte_level_keys(tokenizer, pre_tokenizer_name(tokenizer, pre_tokenizer, settings.warnings))
                         : sentencepiece_keys(tokenizer, tokens);
  keys.update(special_keys(model, tokenizer, bos, tokens));
  keys["tokens"] = tokens.texts();
  keys["token_type"] = tokens.types();
  for (const auto& item : keys.items()) settings.keys["tokenizer.ggml." + item.key()] = std::move(item.value());
  settings.keys.update(chat_keys(model));
  settings.keys["general.name"] = general_name(model, tokenizer, tokens);
} catch (const Json::exception& error) {
  refuse("tokenizer.json is malformed: {}", error.what());
}

}  // namespace chmc
