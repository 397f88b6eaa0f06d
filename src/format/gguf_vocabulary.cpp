#include "format/gguf_vocabulary.h"

#include <algorithm>
#include <iterator>
#include <regex>
#include <utility>

#include "base/check.h"
#include "format/gguf_carried_keys.h"
#include "format/gguf_generation.h"
#include "format/gguf_names.h"
#include "format/gguf_pre_tokenizer.h"
#include "format/gguf_tokens.h"
#include "text/description.h"
#include "text/tokenizer.h"
#include "text/tokenizer_files.h"

namespace chmc {
namespace {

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
  for (const auto& [left, right] : merges_of(tokenizer.at("model"))) {
    merges.push_back(fmt::format("{} {}", left, right));
  }
  return {{"model", "gpt2"}, {"pre", pre}, {"merges", std::move(merges)}};
}

/// Whether a SentencePiece-style tokenizer puts a space before the text. Refuses steps that do more than that and
/// marking spaces.
bool adds_space_prefix(const Json& tokenizer, std::vector<std::string>& warnings) {
  const Json mark = kSpaceMark;
  const Json space = {{"String", " "}};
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
    } else if (type == "Metaspace" && step->at("replacement") == mark) {
      if (setting(*step, "split", true)) {
        warnings.emplace_back(
            "llama.cpp does not cut text at each space as this tokenizer does, so runs of spaces may get other ids");
      }
      prefix |= setting(*step, "add_prefix_space", true) && step->value("prepend_scheme", Json()) != "never";
      marked = true;
    } else if (type != "NFC" && (type != "Split" || !marked || step->at("pattern") != space)) {
      refuse("llama.cpp cannot follow the {} step of tokenizer.json", type);
    }
  }
  if (!marked) refuse("llama.cpp takes only byte-level and SentencePiece-style tokenizers; tokenizer.json is neither");
  return prefix;
}

Json sentencepiece_keys(const Json& tokenizer, const TokenList& tokens, std::vector<std::string>& warnings) {
  const bool prefix = adds_space_prefix(tokenizer, warnings);
  for (int byte = 0; byte < 256; ++byte) {
    if (!tokens.find(fmt::format("<0x{:02X}>", byte)) && !tokens.find(std::string(1, static_cast<char>(byte)))) {
      refuse("llama.cpp needs byte_fallback, and tokenizer.json has no token <0x{:02X}>", byte);
    }
  }
  // llama.cpp joins first the pair whose token scores highest, so a token scores minus the rank of its first merge.
  const auto merges = merges_of(tokenizer.at("model"));
  std::vector<double> scores(tokens.texts().size(), -static_cast<double>(merges.size()));
  for (int64_t rank = std::ssize(merges) - 1; rank >= 0; --rank) {
    const auto& [left, right] = merges[rank];
    if (const auto id = tokens.find(std::string(left).append(right))) scores[*id] = static_cast<double>(-rank);
  }
  return {{"model", "llama"}, {"pre", "default"}, {"scores", scores}, {"add_space_prefix", prefix}};
}

bool adds_eos(const Json& tokenizer) {
  return std::ranges::any_of(components(tokenizer, "post_processor", "processors"), [](const Json* step) {
    const Json single = step->value("single", Json::array());
    return !single.empty() && single.back().contains("SpecialToken");
  });
}

/// The model's name, changed if llama.cpp would conclude the wrong thing about the tokenizer from it.
std::string general_name(const std::string& name, const Json& tokenizer, const TokenList& tokens) {
  const auto has = [&](std::string_view text) { return tokens.find(std::string(text)).has_value(); };
  const bool strips = has("</s>") && std::ranges::all_of(kUnstrippedPhi3Tokens, has) &&
                      std::ranges::any_of(tokenizer.at("added_tokens"),
                                          [](const Json& token) { return setting(token, "rstrip", false); });
  if (strips) return names_phi3(name) ? name : name + " (Phi-3 tokenizer)";
  return std::regex_replace(name, std::regex("(phi)-?3", std::regex::icase), "$1 3");
}

/// As in llama.cpp's converter, these switches of tokenizer_config.json go before tokenizer.json.
void follow_switches(const Model& model, Json& keys) {
  const Json config = side_json(model.side_files, "tokenizer_config.json");
  std::vector<NamePair> switches = {{"add_bos_token", "add_bos_token"}, {"add_eos_token", "add_eos_token"}};
  if (keys.contains("add_space_prefix") && gguf_family(model.architecture).name == "llama") {
    switches.emplace_back("add_prefix_space", "add_space_prefix");
  }
  for (const auto& [name, gguf_name] : switches) {
    if (const Json value = config.value(name, Json()); value.is_boolean()) keys[gguf_name] = value;
  }
}

/// llama.cpp ends the process on a key of the vocabulary that has another type or length than it expects.
bool fits_vocabulary(const std::string& key, const Json& value, const Json& keys) {
  if (const auto own = keys.find(key); own != keys.end() && own->is_array() && key != "tokenizer.ggml.eos_token_ids") {
    const auto alike = [&](const Json& item) {
      return item.is_number() && item.is_number_float() == own->front().is_number_float();
    };
    return value.is_array() && value.size() == own->size() && std::ranges::all_of(value, alike);
  }
  const auto tokens = std::ssize(keys.at("tokenizer.ggml.tokens"));
  return !key.ends_with("_token_id") || (value.is_number_integer() && value >= 0 && value < tokens);
}

void add_carried_keys(const SideFiles& files, const std::string& pre_tokenizer, Json& keys) {
  Json carried = carried_keys(files);
  if (!pre_tokenizer.empty()) carried.erase("tokenizer.ggml.pre");
  for (const auto& [key, value] : carried.items()) {
    if (fits_vocabulary(key, value, keys)) keys[key] = value;
  }
}

}  // namespace

void add_vocabulary(const Model& model, const std::string& pre_tokenizer, GgufSettings& settings) try {
  const Json tokenizer = tokenizer_description(model.side_files);
  const Tokenizer parsed(tokenizer);
  const bool byte_level = std::ranges::any_of(components(tokenizer, "pre_tokenizer", "pretokenizers"),
                                              [](const Json* step) { return step->at("type") == "ByteLevel"; });
  if (!byte_level && !pre_tokenizer.empty()) refuse("--pre-tokenizer applies only to byte-level tokenizers");
  const TokenList tokens(tokenizer, parsed, model.architecture.vocabulary, byte_level);
  if (!tokens.dropped().empty()) {
    settings.warnings.push_back(fmt::format("GGUF has no place for {} of the tokens, such as {:?}; they are left out",
                                            tokens.dropped().size(), tokens.dropped().front()));
  }
  Json keys = byte_level ? byte_level_keys(tokenizer, pre_tokenizer_name(tokenizer, pre_tokenizer, settings.warnings))
                         : sentencepiece_keys(tokenizer, tokens, settings.warnings);
  keys["add_bos_token"] = parsed.bos().has_value();
  keys["add_eos_token"] = adds_eos(tokenizer);
  follow_switches(model, keys);
  keys["tokens"] = tokens.texts();
  keys["token_type"] = tokens.types();
  for (const auto& item : keys.items()) settings.keys["tokenizer.ggml." + item.key()] = std::move(item.value());
  add_generation_keys(model, tokens, parsed.bos(), settings);
  add_carried_keys(model.side_files, pre_tokenizer, settings.keys);
  const Json name = settings.keys.value("general.name", Json());
  settings.keys["general.name"] =
      general_name(name.is_string() ? name.get<std::string>() : model.name, tokenizer, tokens);
} catch (const Json::exception& error) {
  refuse("tokenizer.json is malformed: {}", error.what());
}

}  // namespace chmc
