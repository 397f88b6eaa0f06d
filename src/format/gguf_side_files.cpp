#include "format/gguf_side_files.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <unordered_set>

#include "base/check.h"
#include "format/gguf_file.h"
#include "format/gguf_generation.h"
#include "format/gguf_pre_tokenizer.h"
#include "format/gguf_tokens.h"

namespace chmc {
namespace {

constexpr size_t kMaxMergedTokenBytes = 1024;

/// The tokenizer.ggml keys of a file, with llama.cpp's defaults.
class Vocabulary {
 public:
  explicit Vocabulary(const Json& keys)
      : keys_(keys, "tokenizer.ggml."),
        strips_(names_phi3(GgufKeys(keys, "general.").get<std::string>("name", ""))),
        texts_(keys_.get<std::vector<std::string>>("tokens")),
        types_(keys_.get<std::vector<TokenType>>("token_type", std::vector(texts_.size(), TokenType::kNormal))) {
    if (types_.size() < texts_.size()) refuse("tokenizer.ggml.token_type is shorter than the list of tokens");
    const auto model = keys_.get<std::string>("model");
    if (model == "gpt2") {
      const auto name = keys_.get<std::string>("pre", "default");
      pre_ = find_pre_tokenizer(name);
      if (pre_ == nullptr) refuse("the pre-tokenizer '{:.100}' is not supported", name);
    } else if (model != "llama") {
      refuse("the tokenizer model '{:.100}' is not supported (known: gpt2, llama)", model);
    }
  }

  /// `name` is as in GGUF, such as "bos".
  std::optional<int64_t> special(const std::string& name) const {
    static const std::map<std::string, int64_t> sentencepiece_defaults = {{"unknown", 0}, {"bos", 1}, {"eos", 2}};
    const bool defaulted = pre_ == nullptr && sentencepiece_defaults.contains(name);
    const auto id = keys_.get<int64_t>(name + "_token_id", defaulted ? sentencepiece_defaults.at(name) : -1);
    return id >= 0 && id < std::ssize(texts_) ? std::optional(id) : std::nullopt;
  }

  Json special_text(const std::string& name) const {
    const std::optional<int64_t> id = special(name);
    return id ? Json(texts_[*id]) : Json();
  }

  /// The ids at which generation stops: those that the keys name, and the chat template's ends of a turn.
  std::vector<int64_t> stops(const std::string& chat_template) const {
    std::vector<int64_t> ids;
    const auto add = [&](int64_t id) {
      if (id >= 0 && id < std::ssize(texts_) && std::ranges::count(ids, id) == 0) ids.push_back(id);
    };
    add(special("eos").value_or(-1));
    std::ranges::for_each(keys_.get<std::vector<int64_t>>("eos_token_ids", std::vector<int64_t>()), add);
    for (const char* name : kStopNames) add(special(name).value_or(-1));
    for (const std::string_view end : kEndsOfTurn) {
      if (chat_template.find(end) != std::string::npos) add(std::ranges::find(texts_, end) - texts_.begin());
    }
    return ids;
  }

  Json tokenizer() const {
    Json file = pre_ == nullptr ? sentencepiece() : byte_level();
    file["version"] = "1.0";
    file["model"]["type"] = "BPE";
    file["post_processor"] = post_processor();
    file["added_tokens"] = Json::array();
    // Added tokens are in the vocabulary too, or the tokenizers library would renumber those that follow a gap.
    Json& vocab = file["model"]["vocab"] = Json::object();
    for (size_t id = 0; id < texts_.size(); ++id) {
      if (texts_[id].empty() || !vocab.emplace(texts_[id], id).second) continue;
      const TokenType type = types_[id];
      if (type == TokenType::kUnknown || type == TokenType::kControl || type == TokenType::kUserDefined) {
        file["added_tokens"].push_back(added_token(id));
      }
    }
    return file;
  }

 private:
  Json added_token(size_t id) const {
    return {{"id", id},
            {"content", texts_[id]},
            {"special", types_[id] != TokenType::kUserDefined},
            {"single_word", false},
            {"lstrip", false},
            {"rstrip", strips_ && std::ranges::count(kUnstrippedPhi3Tokens, texts_[id]) == 0},
            {"normalized", false}};
  }

  Json byte_level() const {
    Json merges = Json::array();
    for (const std::string& merge : keys_.get<std::vector<std::string>>("merges")) {
      const size_t space = merge.find(' ', 1);
      if (space == std::string::npos) refuse("tokenizer.ggml.merges has an entry that is not a pair");
      merges.push_back(Json::array({merge.substr(0, space), merge.substr(space + 1)}));
    }
    const Json pre_tokenizer = describe_pre_tokenizer(*pre_);
    return {{"normalizer", nullptr},
            {"pre_tokenizer", pre_tokenizer},
            {"decoder", pre_tokenizer.at("pretokenizers").back()},
            {"model", {{"merges", std::move(merges)}, {"ignore_merges", pre_->ignore_merges}}}};
  }

  /// Every way of joining two tokens into a third, by the third's falling score.
  Json merges_from_scores() const {
    const auto scores = keys_.get<std::vector<double>>("scores", std::vector<double>(texts_.size()));
    if (scores.size() < texts_.size() || std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) {
      refuse("tokenizer.ggml.scores does not hold a number for each token");
    }
    const std::unordered_set<std::string_view> known(texts_.begin(), texts_.end());
    std::vector<std::tuple<double, std::string_view, std::string_view>> found;
    for (size_t id = 0; id < texts_.size(); ++id) {
      const std::string_view text = texts_[id];
      if (types_[id] != TokenType::kNormal) continue;
      if (std::ssize(found) > kMaxJsonValues / 4) refuse("the tokens imply more than {} merges", kMaxJsonValues / 4);
      if (text.size() > kMaxMergedTokenBytes) refuse("token {} is longer than {} bytes", id, kMaxMergedTokenBytes);
      for (size_t cut = text.size(); cut > 1;) {
        const std::string_view left = text.substr(0, --cut);
        const std::string_view right = text.substr(cut);
        if (known.contains(left) && known.contains(right)) found.emplace_back(scores[id], left, right);
      }
    }
    std::ranges::stable_sort(found, std::greater{}, [](const auto& merge) { return std::get<0>(merge); });
    Json merges = Json::array();
    for (const auto& [score, left, right] : found) merges.push_back(Json::array({left, right}));
    return merges;
  }

  Json sentencepiece() const {
    const auto replace = [](std::string_view from, std::string_view to) {
      return Json{{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
    };
    Json normalizers = Json::array();
    Json decoders = Json::array({replace(kSpaceMark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
    if (keys_.get<bool>("add_space_prefix", true)) {
      normalizers.push_back({{"type", "Prepend"}, {"prepend", kSpaceMark}});
      decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
    }
    normalizers.push_back(replace(" ", kSpaceMark));
    return {{"normalizer", {{"type", "Sequence"}, {"normalizers", normalizers}}},
            {"pre_tokenizer", nullptr},
            {"decoder", {{"type", "Sequence"}, {"decoders", decoders}}},
            {"model",
             {{"merges", merges_from_scores()},
              {"unk_token", special_text("unknown")},
              {"byte_fallback", true},
              {"fuse_unk", true}}}};
  }

  Json post_processor() const {
    Json processor = {{"type", "TemplateProcessing"}, {"special_tokens", Json::object()}};
    const auto put = [&](Json& pieces, const std::string& name, bool by_default) {
      const std::optional<int64_t> id = special(name);
      if (!id || !keys_.get<bool>("add_" + name + "_token", by_default)) return;
      const std::string& text = texts_[*id];
      pieces.push_back({{"SpecialToken", {{"id", text}, {"type_id", 0}}}});
      processor["special_tokens"][text] = {{"id", text}, {"ids", Json::array({*id})}, {"tokens", Json::array({text})}};
    };
    Json pieces = Json::array();
    for (const auto& [layout, last_text] : {std::pair("single", "A"), std::pair("pair", "B")}) {
      put(pieces, "bos", pre_ == nullptr || pre_->adds_bos);
      pieces.push_back({{"Sequence", {{"id", last_text}, {"type_id", 0}}}});
      put(pieces, "eos", false);
      processor[layout] = pieces;
    }
    return processor;
  }

  GgufKeys keys_;
  bool strips_;
  std::vector<std::string> texts_;
  std::vector<TokenType> types_;
  const GgufPreTokenizer* pre_ = nullptr;  // null for a SentencePiece-style vocabulary
};

/// Null, the one template, or a list of named ones.
Json chat_template(const Json& keys) {
  const std::string main = "tokenizer.chat_template";
  Json named = Json::array();
  for (const auto& [key, text] : keys.items()) {
    if (!text.is_string() || (key != main && !key.starts_with(main + "."))) continue;
    named.push_back({{"name", key == main ? "default" : key.substr(main.size() + 1)}, {"template", text}});
  }
  return named.size() == keys.count(main) ? keys.value(main, Json()) : named;
}

Json special_ids(const Vocabulary& vocabulary, const Json& keys) {
  const auto id = [&](const char* name) {
    const std::optional<int64_t> found = vocabulary.special(name);
    return found ? Json(*found) : Json();
  };
  const auto stops = vocabulary.stops(GgufKeys(keys, "tokenizer.").get<std::string>("chat_template", ""));
  Json ids = {{"bos_token_id", id("bos")}, {"eos_token_id", nullptr}, {"pad_token_id", id("padding")}};
  if (!stops.empty()) ids["eos_token_id"] = stops.size() == 1 ? Json(stops.front()) : Json(stops);
  return ids;
}

Json sampling(const Json& keys) {
  Json config = Json::object();
  for (const auto& [name, gguf_name] : kSamplingNames) {
    const Json value = keys.value(fmt::format("general.sampling.{}", gguf_name), Json());
    if (value.is_number()) config[name] = value;
  }
  // transformers takes the others only with this switch, and then wants a temperature above 0.
  if (config.size() > config.count("repetition_penalty")) config["do_sample"] = config.value("temperature", 1.0) > 0;
  return config;
}

}  // namespace

GgufSideFiles gguf_side_files(const Json& keys) {
  const Vocabulary vocabulary(keys);
  Json config = {{"tokenizer_class", "PreTrainedTokenizerFast"}, {"clean_up_tokenization_spaces", false}};
  for (const auto& [name, gguf_name] : kSpecialTokenNames) {
    config[fmt::format("{}_token", name)] = vocabulary.special_text(gguf_name);
  }
  if (const Json chat = chat_template(keys); !chat.is_null()) config["chat_template"] = chat;
  const Json ids = special_ids(vocabulary, keys);
  Json generation = sampling(keys);
  generation.update(ids);
  return {.files = {{"tokenizer.json", json_line(vocabulary.tokenizer())},
                    {"tokenizer_config.json", pretty_json(config)},
                    {"generation_config.json", pretty_json(generation)}},
          .special_ids = ids};
}

}  // namespace chmc
