#include "format/gguf_generation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat.h"
#include "text/tokenizer_files.h"

namespace chmc {
namespace {

/// By their names in GGUF, the ids that the model's files give each special token, the most trusted first.
std::map<std::string, std::vector<Token>> special_ids(const Model& model, const Json& generation,
                                                      const TokenList& tokens) {
  std::map<std::string, std::string> texts = named_tokens(model.side_files);
  std::map<std::string, std::vector<Token>> special;
  for (const auto& [name, gguf_name] : kSpecialTokenNames) {
    std::vector<Token>& ids = special[gguf_name];
    if (const auto id = tokens.find(texts[fmt::format("{}_token", name)])) ids.push_back(*id);
    for (const Json* config : {&generation, &model.config}) {
      for (const Json& id : config->value(fmt::format("{}_token_id", name), Json())) {  // one id, a list or null
        const bool valid = id.is_number_integer() && id >= 0 && id < std::ssize(tokens.texts());
        if (valid && std::ranges::count(ids, id.get<Token>()) == 0) ids.push_back(id);
      }
    }
  }
  return special;
}

void add_special_ids(std::map<std::string, std::vector<Token>> special, Token last, GgufSettings& settings) {
  std::vector<Token>& starts = special["bos"];
  std::vector<Token>& stops = special["eos"];
  // Without these two, llama.cpp would take ordinary tokens for them.
  if (stops.empty()) stops = {starts.empty() ? last : starts.front()};
  if (starts.empty()) starts = stops;
  const auto set = [&](std::string_view name, Token id) {
    settings.keys[fmt::format("tokenizer.ggml.{}_token_id", name)] = id;
  };
  for (const auto& [name, ids] : special) {
    if (!ids.empty()) set(name, ids.front());
  }
  for (size_t i = 1; i < std::min(stops.size(), kStopNames.size()); ++i) set(kStopNames[i], stops[i]);
  if (stops.size() > 1) settings.keys["tokenizer.ggml.eos_token_ids"] = stops;  // for Ollama
  if (stops.size() > kStopNames.size()) {
    settings.warnings.push_back(fmt::format("llama.cpp takes {} stop tokens from a file, so it may not stop at {}",
                                            kStopNames.size(),
                                            fmt::join(std::span(stops).subspan(kStopNames.size()), ", ")));
  }
}

void add_chat_templates(const SideFiles& files, Json& keys) {
  for (const auto& [name, text] : chat_templates(files)) {
    keys[name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name] = text;
    if (name != "default") keys["tokenizer.chat_templates"].push_back(name);
  }
}

void add_sampling(const Json& generation, Json& keys) {
  for (const auto& [name, gguf_name] : kSamplingNames) {
    const Json value = generation.value(name, Json());
    const bool whole = name == std::string_view("top_k");
    if (whole ? !value.is_number_unsigned() : !value.is_number()) continue;
    keys[fmt::format("general.sampling.{}", gguf_name)] = whole ? value : Json(value.get<double>());
  }
}

}  // namespace

void add_generation_keys(const Model& model, const TokenList& tokens, std::optional<Token> bos,
                         GgufSettings& settings) {
  const Json generation = side_json(model.side_files, "generation_config.json");
  auto special = special_ids(model, generation, tokens);
  if (bos) special["bos"] = {*bos};
  add_special_ids(std::move(special), static_cast<Token>(tokens.texts().size()) - 1, settings);
  add_chat_templates(model.side_files, settings.keys);
  add_sampling(generation, settings.keys);
}

}  // namespace chmc
