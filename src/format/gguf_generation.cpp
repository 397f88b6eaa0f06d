#include "format/gguf_generation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/check.h"
#include "text/chat.h"
#include "text/tokenizer_files.h"

namespace chmc {
namespace {

/// transformers takes the settings from config.json where there is no generation_config.json.
struct GenerationFile {
  std::string name;
  Json values;

  /// Trainers' options and YAML files leave numbers as 20.0 or "20".
  double number(std::string_view key, const Json& value, bool whole) const {
    const bool spelt = value.is_string() && value.get<std::string_view>().size() < 32;
    const Json read = spelt ? Json::parse(value.get<std::string>(), nullptr, /*allow_exceptions=*/false) : value;
    const double found = read.is_number() ? read.get<double>() : NAN;
    if (!(std::abs(found) <= std::numeric_limits<int32_t>::max()) || (whole && found != std::floor(found))) {
      const std::string shown = value.is_number_float() ? fmt::to_string(value.get<double>()) : json_line(value);
      refuse("{}: {} holds {:.40}, but GGUF needs a {}number there", name, key, shown, whole ? "whole " : "finite ");
    }
    return found;
  }
};

/// By their names in GGUF, the ids that the model's files give each special token, the most trusted first.
std::map<std::string, std::vector<Token>> special_ids(const Model& model, const GenerationFile& generation,
                                                      const TokenList& tokens) {
  std::map<std::string, std::string> texts = named_tokens(model.side_files);
  const GenerationFile config{.name = "config.json", .values = model.config};
  std::map<std::string, std::vector<Token>> special;
  for (const auto& [name, gguf_name] : kSpecialTokenNames) {
    std::vector<Token>& ids = special[gguf_name];
    if (const auto id = tokens.find(texts[fmt::format("{}_token", name)])) ids.push_back(*id);
    const std::string key = fmt::format("{}_token_id", name);
    for (const GenerationFile* file : {&generation, &config}) {
      for (const Json& value : file->values.value(key, Json())) {  // one id, a list or null
        if (value.is_null()) continue;
        const auto id = static_cast<Token>(file->number(key, value, /*whole=*/true));
        if (id >= 0 && id < std::ssize(tokens.texts()) && std::ranges::count(ids, id) == 0) ids.push_back(id);
      }
    }
  }
  return special;
}

/// The keys have room for three, so beyond that they go to the tokens that llama.cpp does not know by their text.
void add_further_stops(std::vector<Token> stops, const TokenList& tokens, GgufSettings& settings) {
  if (stops.size() > 1) settings.keys["tokenizer.ggml.eos_token_ids"] = stops;  // for Ollama
  if (stops.size() > kStopNames.size()) {
    const auto known = [&](Token id) {
      return tokens.texts()[id] == "<|endoftext|>" || std::ranges::count(kEndsOfTurn, tokens.texts()[id]) > 0;
    };
    stops.erase(std::remove_if(stops.begin() + 1, stops.end(), known), stops.end());
  }
  for (size_t i = 1; i < std::min(stops.size(), kStopNames.size()); ++i) {
    settings.keys[fmt::format("tokenizer.ggml.{}_token_id", kStopNames[i])] = stops[i];
  }
  if (stops.size() > kStopNames.size()) {
    settings.warnings.push_back(fmt::format("llama.cpp takes {} stop tokens from a file, so it may not stop at {}",
                                            kStopNames.size(),
                                            fmt::join(std::span(stops).subspan(kStopNames.size()), ", ")));
  }
}

void add_special_ids(std::map<std::string, std::vector<Token>> special, const TokenList& tokens,
                     GgufSettings& settings) {
  std::vector<Token>& starts = special["bos"];
  std::vector<Token>& stops = special["eos"];
  if (starts.empty()) settings.keys["tokenizer.ggml.add_bos_token"] = false;
  // A token with a role is not text, even where it was added as an ordinary one.
  Json& types = settings.keys.at("tokenizer.ggml.token_type");
  for (const auto& [name, ids] : special) {
    for (const Token id : ids) {
      if (tokens.types()[id] == TokenType::kUserDefined) types[id] = TokenType::kControl;
    }
  }
  // Without these two, llama.cpp would take ordinary tokens for them.
  if (stops.empty()) stops = {starts.empty() ? static_cast<Token>(tokens.texts().size()) - 1 : starts.front()};
  if (starts.empty()) starts = stops;
  for (const auto& [name, ids] : special) {
    if (!ids.empty()) settings.keys[fmt::format("tokenizer.ggml.{}_token_id", name)] = ids.front();
  }
  add_further_stops(stops, tokens, settings);
}

void add_chat_templates(const SideFiles& files, Json& keys) {
  for (const auto& [name, text] : chat_templates(files)) {
    keys[name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name] = text;
    if (name != "default") keys["tokenizer.chat_templates"].push_back(name);
  }
}

void add_sampling(const GenerationFile& generation, Json& keys) {
  std::vector<NamePair> names(kSamplingNames.begin(), kSamplingNames.end());
  // These mean nothing to transformers, but llama.cpp's converter takes them.
  for (const char* name : {"penalty_repeat", "penalty_last_n", "xtc_probability", "xtc_threshold", "mirostat",
                           "mirostat_tau", "mirostat_eta"}) {
    names.emplace_back(name, name);
  }
  for (const auto& [name, gguf_name] : names) {
    const Json value = generation.values.value(name, Json());
    if (value.is_null()) continue;
    const bool whole = std::set<std::string_view>{"top_k", "penalty_last_n", "mirostat"}.contains(name);
    const double number = generation.number(name, value, whole);
    keys[fmt::format("general.sampling.{}", gguf_name)] = whole ? Json(static_cast<int64_t>(number)) : Json(number);
  }
  const Json sequence = generation.values.value("sequence", Json());
  if (sequence.is_string()) keys["general.sampling.sequence"] = sequence;
}

}  // namespace

void add_generation_keys(const Model& model, const TokenList& tokens, std::optional<Token> bos,
                         GgufSettings& settings) {
  const std::string name = "generation_config.json";
  const GenerationFile generation = model.side_files.contains(name)
                                        ? GenerationFile{.name = name, .values = side_json(model.side_files, name)}
                                        : GenerationFile{.name = "config.json", .values = model.config};
  auto special = special_ids(model, generation, tokens);
  if (bos) special["bos"] = {*bos};
  add_special_ids(std::move(special), tokens, settings);
  add_chat_templates(model.side_files, settings.keys);
  add_sampling(generation, settings.keys);
}

}  // namespace chmc
