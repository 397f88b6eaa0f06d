#include "text/tokenizer_files.h"

#include <array>
#include <charconv>
#include <cstdint>
#include <set>
#include <utility>

#include "base/check.h"
#include "text/description.h"

namespace chmc {
namespace {

constexpr const char* kListedTokens = "added_tokens_decoder";
constexpr std::array kNamedTokenKeys{"bos_token", "eos_token", "unk_token", "sep_token",
                                     "pad_token", "cls_token", "mask_token"};
constexpr std::array kExtraTokenKeys{"additional_special_tokens", "extra_special_tokens"};

/// special_tokens_map.json has the last word only beside a tokenizer_config.json that does not list its tokens.
Json tokenizer_config(const SideFiles& files) {
  Json first = side_json(files, "tokenizer_config.json");
  Json last = side_json(files, "special_tokens_map.json");
  if (first.contains(kListedTokens)) std::swap(first, last);
  first.update(last);
  return first;
}

/// A token is written as its text, or as an object with its text under "content". Empty for anything else.
std::string token_text(const Json& token) {
  const Json& text = token.contains("content") ? token.at("content") : token;
  return text.is_string() ? text.get<std::string>() : "";
}

/// The "added_tokens" of a tokenizer.json. Tokenizer numbers new ones on from the last.
class AddedList {
 public:
  explicit AddedList(Json& tokens) : tokens_(&tokens) {
    for (size_t place = 0; place < elements(tokens).size(); ++place) {
      places_.emplace(token_text(tokens[place]), place);
      ids_.insert(setting(tokens[place], "id", Json()));
    }
  }

  bool has(const std::string& text) const { return places_.contains(text); }

  /// Changes the flags of a token that is there. Leaves out one whose id belongs to another.
  void add_listed(int64_t id, const Json& token) {
    if (const auto place = places_.find(token_text(token)); place != places_.end()) {
      tokens_->at(place->second).update(token);
    } else if (!ids_.contains(id)) {
      append(token);
    }
  }

  void add_special(const Json& token) {
    Json special = token.is_object() ? token : Json{{"content", token}};
    special["special"] = true;
    append(special);
  }

 private:
  void append(const Json& token) {
    const std::string text = token_text(token);
    if (!text.empty() && places_.emplace(text, tokens_->size()).second) tokens_->push_back(token);
  }

  Json* tokens_;
  std::map<std::string, size_t> places_;
  std::set<Json> ids_;
};

/// By their ids. Older libraries kept them in added_tokens.json, where tokenizer.json goes first.
std::map<int64_t, Json> listed_tokens(const SideFiles& files, const Json& config, const AddedList& added) {
  std::map<int64_t, Json> listed;
  if (config.contains(kListedTokens)) {
    for (const auto& [key, token] : setting(config, kListedTokens, Json::object_t())) {
      int64_t id = 0;
      const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
      if (error != std::errc() || *end != '\0')
        refuse("the {} of tokenizer_config.json is malformed: {:.40} is no id", kListedTokens, key);
      listed[id] = token;
    }
    return listed;
  }
  std::set<std::string> special;
  for (const char* key : kNamedTokenKeys) special.insert(token_text(setting(config, key, Json())));
  for (const char* key : kExtraTokenKeys) {
    for (const Json& token : setting(config, key, Json())) special.insert(token_text(token));
  }
  const Json legacy = side_json(files, "added_tokens.json");
  for (const auto& [text, id] : legacy.items()) {
    if (!id.is_number_integer()) refuse("added_tokens.json: the id of {:.40} is not a whole number", text);
    if (!added.has(text)) listed[id.get<int64_t>()] = {{"content", text}, {"special", special.contains(text)}};
  }
  return listed;
}

}  // namespace

Json side_json(const SideFiles& files, const std::string& name) {
  const auto file = files.find(name);
  if (file == files.end()) return Json::object();
  Json parsed = parse_json(file->second, name);
  if (!parsed.is_object()) refuse("{} holds a JSON {}, not an object", name, parsed.type_name());
  return parsed;
}

std::map<std::string, std::string> named_tokens(const SideFiles& files) {
  const Json config = tokenizer_config(files);
  std::map<std::string, std::string> texts;
  for (const auto& [key, token] : config.items()) {
    if (key.ends_with("_token") && !token_text(token).empty()) texts[key] = token_text(token);
  }
  return texts;
}

Json tokenizer_description(const SideFiles& files) try {
  Json description = side_json(files, "tokenizer.json");
  AddedList added(*description.emplace("added_tokens", Json::array()).first);
  const Json config = tokenizer_config(files);
  for (const auto& [id, token] : listed_tokens(files, config, added)) added.add_listed(id, token);
  for (const char* key : kNamedTokenKeys) added.add_special(setting(config, key, Json()));
  for (const auto& [key, token] : config.items()) {
    if (key.ends_with("_token") && token.is_string()) added.add_special(token);  // such as image_token
  }
  for (const char* key : kExtraTokenKeys) {
    for (const Json& token : setting(config, key, Json())) added.add_special(token);
  }
  return description;
} catch (const Json::exception&) {
  refuse("the added_tokens of tokenizer.json, or the {} of tokenizer_config.json, is malformed", kListedTokens);
}

}  // namespace chmc
