#include "format/gguf_vocabulary.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "format/gguf_file.h"
#include "format/gguf_fixture.h"
#include "text/chat.h"

namespace chmc::test {
namespace {

constexpr const char* kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kTekkenPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kMarkSpaces = R"({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})";

void add_merges(Json& tokenizer, const std::vector<std::string>& merges) {
  Json& vocab = tokenizer["model"]["vocab"];
  for (std::string merge : merges) {
    tokenizer["model"]["merges"].push_back(merge);
    vocab.emplace(merge.erase(merge.find(' '), 1), vocab.size());
  }
}

void add_token(Json& tokenizer, const std::string& text, const std::string& flags) {
  Json& vocab = tokenizer["model"]["vocab"];
  Json token = Json::parse(R"({"single_word": false, "lstrip": false, "rstrip": false, "normalized": false})");
  token.update({{"id", *vocab.emplace(text, vocab.size()).first}, {"content", text}});
  token.update(Json::parse(flags));
  tokenizer["added_tokens"].push_back(token);
}

Json before_byte_level(const Json& step, bool use_regex) {
  const Json bytes = {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", use_regex}};
  return {{"type", "Sequence"}, {"pretokenizers", {step, bytes}}};
}

Json split_by(const char* pattern) {
  return before_byte_level(
      {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}, {"invert", false}}, false);
}

/// Its ids run against the order of its merges, and "the" can be reached in two ways.
Json sentencepiece_tokenizer() {
  Json tokenizer = Json::parse(R"({"model": {"type": "BPE", "byte_fallback": true, "unk_token": "<unk>"},
      "post_processor": {"type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}}}})");
  tokenizer["normalizer"] = {{"type", "Sequence"},
                             {"normalizers", {{{"type", "Prepend"}, {"prepend", "▁"}}, Json::parse(kMarkSpaces)}}};
  for (const char* text : {"<unk>", "<s>", "</s>", "<|endoftext|>"}) add_token(tokenizer, text, R"({"special": true})");
  Json& vocab = tokenizer["model"]["vocab"];
  for (int byte = 0; byte < 256; ++byte) vocab.emplace(fmt::format("<0x{:02X}>", byte), vocab.size());
  for (const char* text : {"▁", "t", "h", "e", "r", "a", "n", "▁▁", "▁a", "an", "▁t", "th", "the", "er", "he"}) {
    vocab.emplace(text, vocab.size());
  }
  add_merges(tokenizer, {"h e", "e r", "t he", "th e", "t h", "▁ t", "a n", "▁ a", "▁ ▁"});
  return tokenizer;
}

class GgufVocabulary : public GgufTest {
 protected:
  GgufVocabulary() { add_merges(tokenizer, {"1 2", "12 3", "123 4", "' S", ". Ċ", "Ġ Ġ", "a B"}); }

  const Model& with_tokenizer() {
    model.side_files["tokenizer.json"] = tokenizer.dump();
    return model;
  }

  /// In llama.cpp, and in the tokenizer that is read back from the file.
  void expect_same_ids(const std::string& opening = "") {
    const LlamaCpp runtime(write(with_tokenizer()));
    const Tokenizer original(tokenizer);
    const Tokenizer read(Json::parse(open_gguf(file).side_files.at("tokenizer.json")));
    EXPECT_EQ(read.bos(), original.bos());
    std::vector<std::string> pieces = {" ",  "  ",  "the", "ther", " and", "12345", "'S",
                                       "'s", ".\n", "aB",  "é",    "日本", "\t"};
    for (const Json& token : tokenizer["added_tokens"]) pieces.push_back(token["content"]);
    if (!opening.empty()) pieces.resize(13);
    EXPECT_TRUE(rc::check([&] {
      const auto chosen = *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(pieces));
      const std::string text = fmt::format("{}{}", opening, fmt::join(chosen, ""));
      std::vector<Token> expected = original.encode(text);
      RC_ASSERT(read.encode(text) == expected);
      if (const auto bos = original.bos()) expected.insert(expected.begin(), *bos);
      RC_ASSERT(runtime.encode(text) == expected);
    }));
  }

  Json key(const std::string& name) const { return read_gguf_file(file).keys.value(name, Json()); }

  Model model =
      tiny("llama", R"({"vocab_size": 320, "num_hidden_layers": 1, "bos_token_id": null, "eos_token_id": null})");
  Json tokenizer = Json::parse(model.side_files.at("tokenizer.json"));
};

TEST_F(GgufVocabulary, ThePreTokenizerFollowsFromItsStructure) {
  add_token(tokenizer, "<think>", R"({"special": false})");
  const std::vector<std::tuple<std::string, Json, bool>> kinds = {
      {"gpt-2", tokenizer["pre_tokenizer"], false},
      {"smollm", before_byte_level({{"type", "Digits"}, {"individual_digits", true}}, true), false},
      {"llama-bpe", split_by(kLlama3Pattern), true},
      {"smaug-bpe", split_by(kLlama3Pattern), false},
      {"qwen2", split_by(kQwenPattern), false},
      {"tekken", split_by(kTekkenPattern), true}};
  tokenizer["model"]["vocab"].emplace("ther", tokenizer["model"]["vocab"].size());  // no merge leads to it
  for (const auto& [name, steps, ignore_merges] : kinds) {
    SCOPED_TRACE(name);
    tokenizer["pre_tokenizer"] = steps;
    tokenizer["model"]["ignore_merges"] = ignore_merges;
    expect_same_ids();
    EXPECT_EQ(key("tokenizer.ggml.pre"), name);
  }
}

TEST_F(GgufVocabulary, MergesMayBePairs) {
  const std::string as_strings = read_file(write(with_tokenizer()));
  for (Json& merge : tokenizer["model"]["merges"]) {
    const std::string text = merge;
    merge = Json::array({text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)});
  }
  EXPECT_TRUE(read_file(write(with_tokenizer())) == as_strings);
}

TEST_F(GgufVocabulary, AnUnknownPreTokenizerNeedsTheOverride) {
  tokenizer["pre_tokenizer"] = split_by("[a-z]+");
  EXPECT_THAT([&] { gguf_format({})->check(with_tokenizer()); }, refuses("--pre-tokenizer"));
  EXPECT_EQ(LlamaCpp(write(model, "", {.pre_tokenizer = "falcon"})).value("tokenizer.ggml.pre"), "falcon");
  model.side_files.erase("tokenizer.json");
  EXPECT_THAT([&] { gguf_format({})->check(model); }, refuses("has no tokenizer.json"));
}

TEST_F(GgufVocabulary, SentencePieceScoresKeepTheMergeOrder) {
  tokenizer = sentencepiece_tokenizer();
  expect_same_ids();
  EXPECT_EQ(key("tokenizer.ggml.model"), "llama");

  tokenizer["normalizer"] = nullptr;
  tokenizer["pre_tokenizer"] = {
      {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", "first"}, {"split", false}};
  expect_same_ids("a");
}

TEST_F(GgufVocabulary, GemmasTokenizerAddsNoSpace) {
  tokenizer = sentencepiece_tokenizer();
  tokenizer["normalizer"] = Json::parse(kMarkSpaces);
  tokenizer["pre_tokenizer"] = Json::parse(
      R"({"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": false})");
  add_token(tokenizer, "▁▁", R"({"special": false})");
  expect_same_ids(" ");
  const LlamaCpp runtime(file);
  EXPECT_EQ(runtime.decode(runtime.encode("the   ant")), "the   ant");
}

TEST_F(GgufVocabulary, TheConfigCanTakeAwayTheSpaceAndTheBos) {
  tokenizer = sentencepiece_tokenizer();
  model.side_files["tokenizer_config.json"] = R"({"add_prefix_space": false, "add_bos_token": false})";
  EXPECT_THAT(LlamaCpp(write(with_tokenizer())).encode("the"),
              testing::ElementsAre(tokenizer["model"]["vocab"]["the"].get<Token>()));
}

TEST_F(GgufVocabulary, OnlySpecialTokensAndThoseWithARoleAreHidden) {
  for (const char* text : {"<|answer|>", "<done>"}) add_token(tokenizer, text, R"({"special": false})");
  model.side_files["tokenizer_config.json"] = R"({"eos_token": "<done>"})";
  const LlamaCpp runtime(write(with_tokenizer()));
  EXPECT_FALSE(llama_vocab_is_control(runtime.vocabulary(), runtime.encode("<|answer|>").at(0)));
  EXPECT_TRUE(llama_vocab_is_control(runtime.vocabulary(), runtime.encode("<done>").at(0)));
}

TEST_F(GgufVocabulary, TheNameDecidesNothingAboutWhitespace) {
  tokenizer = sentencepiece_tokenizer();
  model.name = "Not-Phi-3";
  expect_same_ids();
  model.name = "my-finetune";
  tokenizer["added_tokens"][2]["rstrip"] = true;
  add_token(tokenizer, "<|user|>", R"({"special": true, "rstrip": true})");
  expect_same_ids();
}

TEST_F(GgufVocabulary, RefusesSentencePieceStepsThatLlamaCppLacks) {
  tokenizer = sentencepiece_tokenizer();
  tokenizer["pre_tokenizer"] = {{"type", "Digits"}, {"individual_digits", true}};
  EXPECT_THAT([&] { gguf_format({})->check(with_tokenizer()); }, refuses("the Digits step"));
  tokenizer = sentencepiece_tokenizer();
  tokenizer["model"]["vocab"].erase("<0x80>");
  EXPECT_THAT([&] { gguf_format({})->check(with_tokenizer()); }, refuses("<0x80>"));
}

TEST_F(GgufVocabulary, TheListIsAsLongAsTheEmbedding) {
  add_merges(tokenizer, {"[ P", "[P A", "[PA D", "[PAD 3", "[PAD3 1", "[PAD31 9", "[PAD319 ]"});
  EXPECT_EQ(llama_vocab_n_tokens(LlamaCpp(write(with_tokenizer())).vocabulary()), 320);
  while (tokenizer["model"]["vocab"].size() < 320) {
    add_token(tokenizer, fmt::format("<{}>", tokenizer["model"]["vocab"].size()), "{}");
  }
  tokenizer["added_tokens"].push_back({{"id", 320}, {"content", "<image>"}, {"special", true}});
  EXPECT_EQ(llama_vocab_n_tokens(LlamaCpp(write(with_tokenizer())).vocabulary()), 320);
  GgufSettings settings;
  add_vocabulary(model, "", settings);
  EXPECT_THAT(settings.warnings, testing::ElementsAre(testing::HasSubstr("<image>")));
  tokenizer["model"]["vocab"]["far"] = 400;
  EXPECT_THAT([&] { gguf_format({})->check(with_tokenizer()); }, refuses("only 320 rows"));
}

TEST_F(GgufVocabulary, AddedTokensGetTheIdsOfTheTokenizersLibrary) {
  const auto next = static_cast<Token>(tokenizer["model"]["vocab"].size());
  tokenizer["added_tokens"].push_back({{"id", 300}, {"content", "<gap>"}, {"special", true}});
  model.side_files["tokenizer_config.json"] = R"({"added_tokens_decoder": {"301": {"content": "<think>"}}})";
  EXPECT_THAT(LlamaCpp(write(with_tokenizer())).encode("<gap><think>"), testing::ElementsAre(next, next + 1));
}

TEST_F(GgufVocabulary, WarnsOfWhatLlamaCppLeavesOut) {
  tokenizer = sentencepiece_tokenizer();
  tokenizer["normalizer"] = nullptr;
  tokenizer["pre_tokenizer"] = {{"type", "Metaspace"}, {"replacement", "▁"}, {"add_prefix_space", true}};
  model.side_files["tokenizer_config.json"] = "{}";
  model.side_files["generation_config.json"] = R"({"eos_token_id": [2, 3, 4, 5, 6]})";
  GgufSettings settings;
  add_vocabulary(with_tokenizer(), "", settings);
  EXPECT_THAT(settings.warnings,
              testing::ElementsAre(testing::HasSubstr("runs of spaces"), testing::EndsWith("not stop at 6")));
  EXPECT_EQ(open_gguf(write(model)).config["eos_token_id"], Json({2, 3, 4, 5, 6}));
  const LlamaCpp runtime(file);
  for (const Token stop : {2, 3, 4, 5}) EXPECT_TRUE(llama_vocab_is_eog(runtime.vocabulary(), stop)) << stop;
}

TEST_F(GgufVocabulary, ReadsTheEndOfATurnThatOnlyTheTemplateNames) {
  for (const char* text : {"<end_of_turn>", "<|im_end|>"}) add_token(tokenizer, text, R"({"special": true})");
  const Token end = tokenizer["model"]["vocab"]["<end_of_turn>"];
  model.side_files["tokenizer_config.json"] = R"({"eos_token": "<|endoftext|>", "chat_template": "<end_of_turn>"})";
  EXPECT_TRUE(llama_vocab_is_eog(LlamaCpp(write(with_tokenizer())).vocabulary(), end));
  EXPECT_EQ(open_gguf(file).config["eos_token_id"], Json({256, end}));
}

TEST_F(GgufVocabulary, KeepsSpecialTokensAndChatTemplates) {
  for (const char* text : {"<stop>", "<turn>"}) add_token(tokenizer, text, R"({"special": true})");
  const Token stop = tokenizer["model"]["vocab"]["<stop>"];
  model.side_files["tokenizer_config.json"] = R"({"eos_token": {"content": "<stop>"}, "pad_token": "<|endoftext|>"})";
  model.side_files["generation_config.json"] = fmt::format(R"({{"eos_token_id": [{}, 9999], "top_k": 20}})", stop + 1);
  model.side_files["chat_template.jinja"] = "{{ messages }}";
  model.side_files["additional_chat_templates/tools.jinja"] = "{{ tools }}";
  const LlamaCpp runtime(write(with_tokenizer()));
  EXPECT_EQ(llama_vocab_eos(runtime.vocabulary()), stop);
  EXPECT_EQ(llama_vocab_pad(runtime.vocabulary()), 256);
  EXPECT_TRUE(llama_vocab_is_eog(runtime.vocabulary(), stop + 1));
  EXPECT_FALSE(llama_vocab_get_add_bos(runtime.vocabulary()));
  EXPECT_STREQ(llama_model_chat_template(runtime.model(), nullptr), "{{ messages }}");
  EXPECT_STREQ(llama_model_chat_template(runtime.model(), "tools"), "{{ tools }}");
  EXPECT_EQ(runtime.value("general.sampling.top_k"), "20");
  const Model read = open_gguf(file);
  EXPECT_EQ(chat_templates(read.side_files), chat_templates(model.side_files));
  EXPECT_EQ(read.config["eos_token_id"], Json({stop, stop + 1}));
  const Json generation = Json::parse(read.side_files.at("generation_config.json"));
  EXPECT_EQ(generation["top_k"], 20);
  EXPECT_EQ(generation["do_sample"], true);
}

}  // namespace
}  // namespace chmc::test
