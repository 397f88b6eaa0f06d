#include "format/gguf_pre_tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "text/description.h"

namespace chmc {
namespace {

// ByteLevel's own pattern.
constexpr const char* kWords = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* kDigit = R"(\p{N})";
constexpr const char* kThreeDigits = R"(\p{N}{1,3})";
constexpr const char* kEndings = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr const char* kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

std::string uncased_words(const char* digits) {
  return fmt::format(R"({}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{})", kEndings, digits,
                     kSpaces);
}

std::string cased_words(const std::string& ending, const char* digits) {
  return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{5})", R"([^\r\n\p{L}\p{N}]?)",
                     R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])", ending, digits, kSpaces);
}

const std::vector<GgufPreTokenizer>& pre_tokenizers() {
  static const std::vector<GgufPreTokenizer> all = {
      {.names = {"gpt-2", "phi-2", "gigachat", "a.x-4.0", "mellum", "exaone4", "mpt", "olmo", "trillion",
                 "granite-docling"},
       .patterns = {kWords}},
      {.names = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"},
       .patterns = {kDigit, kWords}},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral", "midm-2.0"},
       .patterns = {uncased_words(kThreeDigits)},
       .ignore_merges = true,
       .adds_bos = true},
      {.names = {"smaug-bpe", "dbrx"}, .patterns = {uncased_words(kThreeDigits)}},
      {.names = {"qwen2", "deepseek-r1-qwen", "megrez", "kormo", "stablelm2"}, .patterns = {uncased_words(kDigit)}},
      {.names = {"tekken"}, .patterns = {cased_words("", kDigit)}, .ignore_merges = true, .adds_bos = true},
      {.names = {"gpt-4o", "llama4", "kanana2"}, .patterns = {cased_words(std::string(kEndings) + "?", kThreeDigits)}},
      {.names = {"deepseek-coder"},
       .patterns = {"[\r\n]", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", kDigit}},
      {.names = {"default"}, .patterns = {R"([\p{P}\$\+<=>\^~\|]+)", kWords, R"(\p{N}+)", "[0-9][0-9][0-9]"}},
  };
  return all;
}

/// The patterns that the steps cut at. Nothing if one of them does more than that.
std::optional<std::vector<std::string>> patterns_of(const std::vector<const Json*>& steps) {
  std::vector<std::string> patterns;
  for (const Json* component : steps) {
    const Json& step = *component;
    const std::string type = step.at("type");
    if (type == "ByteLevel" && component == steps.back() && !setting(step, "add_prefix_space", true)) {
      if (setting(step, "use_regex", true)) patterns.emplace_back(kWords);
    } else if (type == "Digits") {
      patterns.emplace_back(setting(step, "individual_digits", false) ? kDigit : R"(\p{N}+)");
    } else if (type == "Split" && step.at("pattern").contains("Regex") &&
               step.at("behavior") == (setting(step, "invert", false) ? "Removed" : "Isolated")) {
      // Removing what does not match is the same as isolating what does, since the known patterns match any text.
      patterns.push_back(step.at("pattern").at("Regex"));
    } else {
      return std::nullopt;
    }
  }
  return patterns;
}

}  // namespace

const GgufPreTokenizer* find_pre_tokenizer(const std::string& name) {
  for (const GgufPreTokenizer& pre : pre_tokenizers()) {
    if (std::ranges::find(pre.names, name) != pre.names.end()) return &pre;
  }
  return nullptr;
}

const GgufPreTokenizer* match_pre_tokenizer(const Json& tokenizer) {
  // llama.cpp normalises nothing. NFC leaves nearly all text as it is, so it is let through.
  for (const Json* step : components(tokenizer, "normalizer", "normalizers")) {
    if (step->at("type") != "NFC") return nullptr;
  }
  const auto patterns = patterns_of(components(tokenizer, "pre_tokenizer", "pretokenizers"));
  const bool ignore_merges = setting(tokenizer.at("model"), "ignore_merges", false);
  const GgufPreTokenizer* match = nullptr;
  for (const GgufPreTokenizer& pre : pre_tokenizers()) {
    if (pre.patterns == patterns && (match == nullptr || pre.ignore_merges == ignore_merges)) match = &pre;
  }
  return match;
}

Json describe_pre_tokenizer(const GgufPreTokenizer& pre) {
  const bool built_in = pre.patterns.back() == kWords;
  Json steps = Json::array();
  for (size_t i = 0; i < pre.patterns.size() - (built_in ? 1 : 0); ++i) {
    steps.push_back(
        {{"type", "Split"}, {"pattern", {{"Regex", pre.patterns[i]}}}, {"behavior", "Isolated"}, {"invert", false}});
  }
  steps.push_back(
      {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", built_in}});
  return {{"type", "Sequence"}, {"pretokenizers", steps}};
}

}  // namespace chmc
