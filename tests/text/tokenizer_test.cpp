#include "text/tokenizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "support/errors.h"

namespace chmc {
namespace {

using test::refuses;
using testing::ElementsAre;
using Merges = std::vector<std::pair<std::string, std::string>>;

/// Every component that takes settings, with the ids in the order written.
Json full_description() {
  return Json::parse(R"({
    "added_tokens": [
      {"id": 1, "content": "<s>", "special": true, "normalized": false},
      {"id": 11, "content": "<r>", "special": false, "normalized": false, "lstrip": true, "rstrip": true},
      {"id": 12, "content": "bb", "special": false, "normalized": true, "single_word": true}],
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "NFC"}, {"type": "Prepend", "prepend": ""},
      {"type": "Replace", "pattern": {"String": "\t"}, "content": " "}]},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Digits", "individual_digits": true},
      {"type": "Split", "pattern": {"Regex": "(?!\\p{N})[;\\r]+"}, "behavior": "Removed", "invert": false},
      {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true}]},
    "post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"}, {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"<s>": {"ids": [1]}}}]},
    "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true, "dropout": null,
      "vocab": {"<unk>": 0, "<s>": 1, "▁": 2, "a": 3, "b": 4, "ab": 5, "▁a": 6, "▁ab": 7, "<0xC3>": 8, "<0xA9>": 9,
                "ba": 10},
      "merges": [["a", "b"], ["▁", "a"], "▁ ab"]}})");
}

Json with(const std::string& pointer, const Json& value) {
  Json description = full_description();
  description[Json::json_pointer(pointer)] = value;
  return description;
}

std::vector<std::string> merge_plainly(const std::string& text, const Merges& merges) {
  std::vector<std::string> parts;
  for (const char letter : text) parts.emplace_back(1, letter);
  while (true) {
    auto best = merges.end();
    size_t place = 0;
    for (size_t i = 0; i + 1 < parts.size(); ++i) {
      const auto found = std::ranges::find(merges, std::pair(parts[i], parts[i + 1]));
      if (found < best) std::tie(best, place) = std::pair(found, i);
    }
    if (best == merges.end()) return parts;
    parts[place] += parts[place + 1];
    parts.erase(parts.begin() + static_cast<int64_t>(place) + 1);
  }
}

RC_GTEST_PROP(Tokenizer, MergesAsThePlainAlgorithmDoes, (uint32_t seed)) {
  std::mt19937 random(seed);
  std::vector<std::string> tokens = {"a", "b", "c"};
  Merges merges;
  for (auto left = random() % 16; left > 0; --left) {
    const std::pair merge{tokens[random() % tokens.size()], tokens[random() % tokens.size()]};
    if (std::ranges::count(merges, merge) == 0) merges.push_back(merge);
    if (std::ranges::count(tokens, merge.first + merge.second) == 0) tokens.push_back(merge.first + merge.second);
  }
  std::ranges::shuffle(merges, random);  // A merge may outrank those that make its halves.
  Json model = {{"merges", Json::array()}};
  for (size_t id = 0; id < tokens.size(); ++id) model["vocab"][tokens[id]] = id;
  for (const auto& [left, right] : merges) model["merges"].push_back(Json::array({left, right}));
  std::string text(random() % 160, ' ');
  for (char& letter : text) letter = "aabc"[random() % 4];

  std::vector<std::string> ours;
  for (const Token id : Tokenizer(Json{{"model", model}}).encode(text)) ours.push_back(tokens[id]);
  RC_ASSERT(ours == merge_plainly(text, merges));
}

TEST(Tokenizer, MergesOneLongWord) {
  const Tokenizer tokenizer(
      Json::parse(R"({"model": {"vocab": {"a": 0, "aa": 1, "aaaa": 2}, "merges": ["a a", "aa aa"]}})"));
  EXPECT_TRUE(tokenizer.encode(std::string(1'000'000, 'a')) == std::vector<Token>(250'000, 2));
}

TEST(Tokenizer, GivesItsVocabulary) {
  const Tokenizer tokenizer(full_description());
  EXPECT_EQ(tokenizer.size(), 13);
  EXPECT_EQ(tokenizer.bos(), 1);
  EXPECT_EQ(tokenizer.find("ab"), 5);
  EXPECT_EQ(tokenizer.find("<r>"), 11);
  EXPECT_EQ(tokenizer.find("abc"), std::nullopt);
  EXPECT_EQ(Tokenizer(with("/post_processor", nullptr)).bos(), std::nullopt);
}

TEST(Tokenizer, RunsEachComponent) {
  const Tokenizer tokenizer(full_description());
  EXPECT_THAT(tokenizer.encode(""), ElementsAre());
  EXPECT_THAT(tokenizer.encode("ab\ta;b"), ElementsAre(7, 6, 4));
  EXPECT_THAT(tokenizer.encode("e\u0301xyz"), ElementsAre(2, 8, 9, 0));
  EXPECT_THAT(tokenizer.encode("<s>ab"), ElementsAre(1, 5));
  EXPECT_THAT(tokenizer.encode("<s>ab", SpecialTokens::kPlainText), ElementsAre(2, 0, 5));
  EXPECT_THAT(tokenizer.encode("a \n<r>\u3000b"), ElementsAre(6, 11, 4));
  EXPECT_THAT(tokenizer.encode("bb bba"), ElementsAre(12, 2, 4, 4, 3));
}

TEST(Tokenizer, TakesAWholeWordUnderIgnoreMerges) {
  EXPECT_THAT(Tokenizer(with("/model/ignore_merges", true)).encode("<s>ba"), ElementsAre(1, 10));
  EXPECT_THAT(Tokenizer(full_description()).encode("<s>ba"), ElementsAre(1, 4, 3));
}

TEST(Tokenizer, RefusesByName) {
  const auto reading = [](const std::string& pointer, const Json& value) {
    return [description = with(pointer, value)] { Tokenizer(description).encode("ab x"); };
  };
  const std::string regex = "/pre_tokenizer/pretokenizers/1/pattern/Regex";
  EXPECT_THAT(reading("/model/type", "Unigram"), refuses("Unigram"));
  EXPECT_THAT(reading("/model/dropout", 0.1), refuses("dropout"));
  EXPECT_THAT(reading("/model/end_of_word_suffix", "</w>"), refuses("end_of_word_suffix"));
  EXPECT_THAT(reading("/model/merges/1", "a b c"), refuses("merge 2 is neither"));
  EXPECT_THAT(reading("/model/merges/1", "a a"), refuses("\"aa\", which is not in the vocabulary"));
  EXPECT_THAT(reading("/model/unk_token", "?"), refuses("unk_token"));
  EXPECT_THAT(reading("/model/vocab/a", -1), refuses("token id"));
  EXPECT_THAT(reading("/model/vocab", Json::array()), refuses("malformed"));
  EXPECT_THAT(reading("/normalizer/normalizers/0/type", "Precompiled"), refuses("Precompiled"));
  EXPECT_THAT(reading("/pre_tokenizer/type", "Whitespace"), refuses("Whitespace"));
  EXPECT_THAT(reading("/post_processor/type", "RobertaProcessing"), refuses("RobertaProcessing"));
  EXPECT_THAT(reading("/post_processor/processors/1/special_tokens/<s>/ids/1", 1), refuses("several tokens"));
  EXPECT_THAT(reading(regex, "(a"), refuses("\"(a\""));
  EXPECT_THAT(reading(regex, R"(\h+)"), refuses(R"(\h)"));
  EXPECT_THAT(reading(regex, "a{1,3}+"), refuses("{1,3}+"));
  EXPECT_THAT([] { Tokenizer(full_description()).encode("ab\xC3"); }, refuses("UTF-8 at byte 2"));
}

std::string mutate_text(std::string text, std::mt19937& random) {
  static const auto kPieces =
      std::to_array<std::string>({"<s>", "<r>", " ", "bb", "▁", "\u0301", "7", ";", std::string(1, '\0'), "\xFF", "\\",
                                  "(", "[", "*", "|", "\\K"});
  for (auto edits = random() % 3; edits > 0; --edits) {
    text.replace(random() % (text.size() + 1), random() % 2, kPieces[random() % kPieces.size()]);
  }
  return text;
}

/// Drops, rewrites or swaps one value somewhere below `root`.
void mutate(Json& root, std::mt19937& random) {
  static const Json kValues = Json::parse(R"([null, true, false, -1, 0, 5, 1e30, 18446744073709551615, "", "Sequence",
    "Contiguous", [], {}, [[]], ["", ""], {"type": "ByteLevel", "add_prefix_space": true}, {"Regex": ""}])");
  Json* parent = nullptr;
  Json* value = &root;
  int64_t index = 0;
  while (value->is_structured() && !value->empty() && (parent == nullptr || random() % 8 != 0)) {
    index = static_cast<int64_t>(random() % value->size());
    parent = std::exchange(value, &*std::next(value->begin(), index));
  }
  if (parent != nullptr && random() % 4 == 0) {
    parent->erase(std::next(parent->begin(), index));
  } else if (value->is_string() && random() % 3 != 0) {
    *value = mutate_text(value->get<std::string>(), random);
  } else {
    *value = kValues[random() % kValues.size()];
  }
}

TEST(Tokenizer, MutatedInputWorksOrIsRefused) {
  constexpr int kRounds = 4000;
  const Json original = full_description();
  int refused = 0;
  for (int seed = 0; seed < kRounds; ++seed) {
    std::mt19937 random(seed);
    Json description = original;
    for (auto edits = 1 + random() % 3; edits > 0; --edits) mutate(description, random);
    const std::string text = mutate_text("ab 12;\tba <s> bb <r> é😀" + std::string(70, 'b'), random);
    try {
      const Tokenizer tokenizer(description);
      std::vector<Token> ids = tokenizer.encode(text);
      if (const auto bos = tokenizer.bos()) ids.push_back(*bos);
      ASSERT_TRUE(std::ranges::all_of(ids, [&](Token id) { return id >= 0 && id < tokenizer.size(); })) << seed;
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, kRounds / 10);
  EXPECT_LT(refused, kRounds * 9 / 10);
}

}  // namespace
}  // namespace chmc
