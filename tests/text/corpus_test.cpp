#include "text/corpus.h"

#include <arrow/io/file.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>
#include <parquet/schema.h>

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "support/errors.h"
#include "support/mutations.h"

namespace chmc {
namespace {

using namespace std::string_literals;
using parquet::Repetition;
using parquet::schema::GroupNode;
using test::refuses;

/// One leaf column as Parquet stores it: the strings that are not null, and two levels for each item.
struct Leaf {
  std::vector<std::string> strings;
  std::vector<int16_t> definitions;
  std::vector<int16_t> repetitions;
};

parquet::schema::NodePtr string_column(const std::string& name) {
  return parquet::schema::PrimitiveNode::Make(name, Repetition::OPTIONAL, parquet::Type::BYTE_ARRAY);
}

class Corpus : public testing::Test {
 protected:
  std::string read(const std::string& name, const std::string& bytes, const std::string& field = "") const {
    write_file(folder_ / name, bytes);
    return read_corpus(folder_ / name, field, model_);
  }

  auto reading(const std::string& name, const std::string& bytes, const std::string& field = "") const {
    return [=, this] { read(name, bytes, field); };
  }

  /// A Parquet file with the same rows in each of two row groups.
  std::string table(const parquet::schema::NodeVector& columns, const std::vector<Leaf>& leaves) const {
    const auto writer = parquet::ParquetFileWriter::Open(
        *arrow::io::FileOutputStream::Open(folder_ / "table"),
        std::static_pointer_cast<GroupNode>(GroupNode::Make("schema", Repetition::REQUIRED, columns)));
    for (int i = 0; i < 2; ++i) {
      parquet::RowGroupWriter* group = writer->AppendRowGroup();
      for (const Leaf& leaf : leaves) {
        const std::vector<parquet::ByteArray> values(leaf.strings.begin(), leaf.strings.end());
        static_cast<parquet::ByteArrayWriter*>(group->NextColumn())
            ->WriteBatch(std::ssize(leaf.definitions), leaf.definitions.data(), leaf.repetitions.data(), values.data());
      }
    }
    writer->Close();
    return read_file(folder_ / "table");
  }

  TemporaryFolder folder_;
  SideFiles model_ = {{"chat_template.jinja", "<|im_start|>"}};
};

TEST_F(Corpus, KeepsPlainText) {
  const std::string text = " \n = Été = \n\n\n[1] a\rb\t";
  EXPECT_EQ(read("mon été.raw", text), text);
  EXPECT_EQ(read("a.txt", "\uFEFFone\r\n\r\ntwo\r\n"), "one\n\ntwo\n");
  EXPECT_EQ(read("a.txt", R"({"text": "a"})"), R"({"text": "a"})");
}

TEST_F(Corpus, ReadsRecordsInEachLayout) {
  for (const char* bytes :
       {"{\"text\": \"é\"}\n{\"id\": 2, \"text\": \"b\"}\n",
        "\uFEFF\r\n{\"text\": \"\\u00e9\"}\r\n \r\n{\"text\": null}\r\n{\"text\": \"b\"}",
        "[\n {\"text\": \"é\"},\n {\"text\": \"b\"}\n]\n", R"(["é", "b"])", R"({"text": ["é", "b"]})"}) {
    for (const char* name : {"a.jsonl", "a.JSON", "unnamed"}) EXPECT_EQ(read(name, bytes), "é\n\nb") << bytes;
  }
  EXPECT_EQ(read("a.json", R"(["a", "", "b"])"), "a\n\n\n\nb");
  EXPECT_EQ(read("a.txt", R"({"text": "a", "body": "b"})", "body"), "b");
}

TEST_F(Corpus, LaysOutChats) {
  const std::string chat = R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]},
                                            {"role": "assistant", "content": "Yes?"}]})";
  EXPECT_EQ(read("a.json", chat), "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nYes?<|im_end|>\n");
  EXPECT_EQ(read("a.json", R"([{"role": "assistant", "tool_calls": []}])"), "<|im_start|>assistant\n<|im_end|>\n");
  EXPECT_THAT(reading("a.json", R"({"messages": [{"role": "user"}]})"), refuses("message 1 needs"));
  model_["chat_template.jinja"] = "{{ messages }}";
  EXPECT_THAT(reading("a.json", chat), refuses("no known family"));
  model_.clear();
  EXPECT_THAT(reading("a.json", chat), refuses("no chat template"));
}

TEST_F(Corpus, ReadsStandardInput) {
  write_file(folder_ / "in", "{\"text\": \"a\"}\n{\"text\": \"b\"}\n");
  ASSERT_NE(std::freopen((folder_ / "in").c_str(), "rb", stdin), nullptr);
  EXPECT_EQ(read_corpus("-", "", {}), "a\n\nb");
  EXPECT_THAT([] { read_corpus("-", "", {}); }, refuses("standard input is empty"));
}

TEST_F(Corpus, ReadsParquetText) {
  const std::string bytes = table({string_column("title"), string_column("text")},
                                  {{{"x", "\xFF", "z"}, {1, 1, 1}, {}}, {{"é", "b"}, {1, 0, 1}, {}}});
  EXPECT_EQ(read("unnamed", bytes), "é\n\nb\n\né\n\nb");
  EXPECT_THAT(reading("a.parquet", bytes, "title"), refuses("row 2 is not valid UTF-8"));
  EXPECT_THAT(reading("a.parquet", bytes, "body"), refuses(R"(from "text", "title")"));
  EXPECT_THAT(reading("a.parquet", bytes.substr(0, bytes.size() / 2)), refuses("cannot be read as Parquet"));
}

TEST_F(Corpus, ReadsParquetChats) {
  const auto messages =
      GroupNode::Make("messages", Repetition::REPEATED, {string_column("content"), string_column("role")});
  const std::string bytes = table({messages}, {{{"A", "B", "C"}, {2, 2, 0, 2}, {0, 1, 0, 0}},
                                               {{"user", "assistant", "user"}, {2, 2, 0, 2}, {0, 1, 0, 0}}});
  const std::string group =
      "<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\nB<|im_end|>\n\n\n<|im_start|>user\nC<|im_end|>\n";
  EXPECT_EQ(read("a.parquet", bytes), group + "\n\n" + group);
}

std::string turn(const std::string& role, const std::string& content) {
  return "<|im_start|>" + role + "\n" + content + "<|im_end|>\n";
}

TEST_F(Corpus, ReadsEachCommonLayoutOfAChat) {
  const std::string chat = R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}])";
  for (const std::string& record : std::vector<std::string>{
           R"({"text": null, "messages": )" + chat + "}", R"({"text": "", "prompt": null, "messages": )" + chat + "}",
           R"({"text": NaN, "score": -Infinity, "messages": [], "conversation": )" + chat + "}",
           R"({"messages": )" + Json(chat).dump() + "}",
           R"({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A", "weight": 1}]})",
           R"({"instruction": "Q", "input": "", "output": "A"})", R"({"question": "Q", "answer": "A", "turns": 1})",
           R"({"input": "Q", "output": "A"})",
           R"({"prompt": [{"role": "user", "content": "Q"}], "completion": [{"role": "assistant", "content": "A"}]})",
           R"({"prompt": "Q", "rejected": [], "chosen": )" + chat + "}",
           R"({"conversations": [{"from": "human", "value": "Q"}], "chosen": {"from": "gpt", "value": "A"}})",
           R"({"version": 1, "data": [{"messages": )" + chat + "}]}"}) {
    EXPECT_EQ(read("a.json", record), turn("user", "Q") + turn("assistant", "A")) << record;
  }
  EXPECT_EQ(read("a.json", R"({"prompt": "The sky is", "completion": " blue."})"), "The sky is blue.");
  const std::string alpaca =
      R"({"system": "S", "history": [["q", "a"]], "instruction": "Q", "input": "I", "output": "A"})";
  EXPECT_EQ(read("a.json", alpaca), turn("system", "S") + turn("user", "q") + turn("assistant", "a") +
                                        turn("user", "Q\n\nI") + turn("assistant", "A"));
  model_.clear();
  EXPECT_EQ(read("a.json", alpaca), "S\n\nq\n\na\n\nQ\n\nI\n\nA");
}

constexpr const char* kToolChat = R"({"tools": [{"name": "w1"}], "messages": [
  {"role": "system", "content": "w0"},
  {"role": "user", "content": [{"type": "text", "text": "w2"}, {"type": "image_url", "image_url": {"url": "x"}}]},
  {"role": "assistant", "reasoning_content": "w3", "content": null,
   "tool_calls": [{"type": "function", "function": {"name": "w4", "arguments": {"x": "w5"}}}]},
  {"role": "tool", "content": {"w6": 1}},
  {"role": "assistant", "content": [{"type": "thinking", "thinking": "w7"}, {"type": "tool_use", "name": "f", "input": "w8"}]},
  {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "w9"}]}]},
  {"role": "developer", "content": "wA"},
  {"role": "system", "content": "wB"}]})";

TEST_F(Corpus, WritesOutToolsAndReasoning) {
  EXPECT_EQ(read("a.json", kToolChat),
            turn("system", "w0\n\n<tools>\n{\"name\":\"w1\"}\n</tools>") + turn("user", "w2") +
                turn("assistant",
                     "<think>\nw3\n</think>\n\n<tool_call>\n"
                     R"({"name": "w4", "arguments": {"x":"w5"}})"
                     "\n</tool_call>") +
                turn("tool", R"({"w6":1})") +
                turn("assistant",
                     "<think>\nw7\n</think>\n\n<tool_call>\n{\"name\": \"f\", \"arguments\": w8}\n</tool_call>") +
                turn("user", "<tool_response>\nw9\n</tool_response>") + turn("developer", "wA") + turn("system", "wB"));
}

TEST_F(Corpus, KeepsEachThoughtOnceAndAToolsListAsItIs) {
  EXPECT_EQ(
      read("a.json", R"([{"role": "assistant", "reasoning": "R", "thinking": "R", "tool_plan": "P", "content": "A"},
                               {"role": "tool", "content": [1, 2]}])"),
      turn("assistant", "<think>\nR\n</think>\n\n<think>\nP\n</think>\n\nA") + turn("tool", "[1,2]"));
}

TEST_F(Corpus, LosesNoPartOfAChatInAnyFamily) {
  for (const char* family :
       {"chatml", "llama2", "llama3", "mistral-v7", "gemma", "phi3", "deepseek3", "vicuna", "command-r"}) {
    model_["chat_template.jinja"] = family;
    const std::string text = read("a.json", kToolChat);
    for (const char mark : "0123456789AB"s) EXPECT_THAT(text, testing::HasSubstr("w"s + mark)) << family;
  }
}

/// The first --field that a refusal advises.
std::string advised_field(const std::function<void()>& job) {
  try {
    job();
  } catch (const InputError& error) {
    const std::string message = error.what();
    std::string_view advice = std::string_view(message).substr(message.rfind("--field "));
    advice.remove_prefix((advice.starts_with("--field from") ? "--field from \""s : "--field "s).size());
    return std::string(advice.substr(0, advice.find('"')));
  }
  return "";
}

TEST_F(Corpus, GivesAdviceThatWorks) {
  model_.clear();
  for (const char* bytes :
       {R"({"id": 1, "body": "a"} {"id": 2, "body": "b"})", R"({"text": "a"} {"body": "b"})",
        R"({"data": [{"body": "a"}, {"body": "b"}], "count": 2})",
        R"({"books": [{"pages": [{"n": 1, "words": "a"}]}, {"pages": [{"words": "b"}]}]})",
        R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})",
        R"({"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]})"}) {
    EXPECT_EQ(read("a.json", bytes, advised_field(reading("a.json", bytes))), "a\n\nb") << bytes;
  }
  for (const char* id : {"Salesforce/wikitext", "hf://datasets/Salesforce/wikitext/x.parquet"}) {
    EXPECT_THAT([&] { read_corpus(id, "", {}); }, refuses("`hf download Salesforce/wikitext --repo-type dataset"));
  }
}

TEST_F(Corpus, ReadsAFolderInOrderWithoutItsCards) {
  fs::create_directories(folder_ / "b/.cache");
  fs::create_directory_symlink(folder_.path(), folder_ / "b/up");
  for (const char* name : {"README.md", "LICENSE", ".gitattributes", "b/.cache/x", "b/dataset_info.json", "logo.png"}) {
    write_file(folder_ / name, "left out");
  }
  EXPECT_THAT([&] { read_corpus(folder_.path(), "", {}); }, refuses("holds no texts"));
  write_file(folder_ / "c.md", "four");
  write_file(folder_ / "b/2.jsonl", R"({"text": "three"})");
  write_file(folder_ / "b/1.txt", "two");
  write_file(folder_ / "b/empty.txt", "");
  write_file(folder_ / "a.txt", "one");
  EXPECT_EQ(read_corpus(folder_.path(), "", {}), "one\n\ntwo\n\nthree\n\nfour");
}

TEST_F(Corpus, AppliesAFieldToTheFilesThatHaveIt) {
  write_file(folder_ / "a.txt", R"(["one"])");
  write_file(folder_ / "b.jsonl", R"({"body": "two", "text": "no"})");
  write_file(folder_ / "c.jsonl", R"({"text": "three"})");
  EXPECT_EQ(read_corpus(folder_.path(), "body", {}), "[\"one\"]\n\ntwo\n\nthree");
  EXPECT_THAT([&] { read_corpus(folder_.path(), "bdoy", {}); }, refuses("has no field \"bdoy\""));
  write_file(folder_ / "d.jsonl", R"({"content": "four"})");
  EXPECT_EQ(advised_field([&] { read_corpus(folder_.path(), "body", {}); }), "body,content");
  EXPECT_EQ(read_corpus(folder_.path(), "body,content", {}), "[\"one\"]\n\ntwo\n\nthree\n\nfour");
}

// The files are long enough to be read in many blocks, and their lists an item at a time.
TEST_F(Corpus, GivesTheSameTextWhereverBlocksEnd) {
  const std::vector<std::string> atoms{"é", "\"", "\\", "\n", "😀", "]", "{", ",", " ", "word"};
  std::mt19937 random(1);
  std::string expected;
  std::string lines;
  Json texts;
  Json records;
  for (int record = 0; record < 1500; ++record) {
    std::string text = "x";
    for (size_t atom = random() % 900; atom > 0; --atom) text += atoms[random() % atoms.size()];
    expected += (record > 0 ? "\n\n" : "") + text;
    texts.push_back(text);
    records.push_back({{"id", {record}}, {"text", text}});
    lines += records.back().dump() + "\r\n";
  }
  std::string windows_text;
  for (const char byte : expected) windows_text += byte == '\n' ? "\r\n" : std::string(1, byte);
  ASSERT_GT(texts.dump().size(), size_t{1} << 20);
  EXPECT_TRUE(read("a.txt", windows_text) == expected);
  for (const std::string& bytes : {lines, records.dump(1), texts.dump(), Json{{"data", records}, {"n", 1}}.dump(1),
                                   Json{{"other", records}, {"text", texts}}.dump(), Json{{"text", expected}}.dump()}) {
    EXPECT_TRUE(read("a.json", bytes) == expected) << bytes.substr(0, 20);
  }
  const std::string nested = Json{{"books", records}}.dump();
  EXPECT_TRUE(read("a.json", nested, advised_field(reading("a.json", nested))) == expected);
  EXPECT_THAT(reading("a.jsonl", lines + "{\"text\": \"a\"\n" + lines), refuses("line 1501 is not valid JSON"));
  EXPECT_THAT(reading("a.jsonl", lines + "\xE9"), refuses("line 1501 has the byte 0xE9"));
  EXPECT_THAT(reading("a.json", nested.substr(0, nested.size() - 2)), refuses("is not valid JSON"));
}

TEST_F(Corpus, RefusesARecordPastALimit) {
  EXPECT_THAT(reading("a.json", std::string(1 << 22, '[')), refuses("nests deeper than 128"));
  std::string numbers = R"({"text": "a", "ids": {"all": [0)";
  for (size_t i = 0; i < kMaxTextRecordValues; ++i) numbers += ",0";
  EXPECT_THAT(reading("a.json", numbers + "]}}"), refuses("limit of 4194304 values"));
  parquet::schema::NodePtr column = string_column("text");
  for (int level = 0; level < 200; ++level) column = GroupNode::Make("text", Repetition::OPTIONAL, {column});
  EXPECT_THAT(reading("a.parquet", table({column}, {{{}, {0}, {}}})), refuses("nests deeper than 128"));
}

TEST_F(Corpus, ReadsOrRefusesDamagedFiles) {
  const std::string parquet_bytes = table({string_column("text")}, {{{"one", "two"}, {1, 0, 1}, {}}});
  std::mt19937 random(2);
  int refused = 0;
  for (int trial = 0; trial < 600; ++trial) {
    const bool is_json = trial % 2 == 0;
    try {
      EXPECT_NE(
          read(is_json ? "a.json" : "a.parquet", test::mutated(is_json ? kToolChat : parquet_bytes, 1000, random)), "");
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST_F(Corpus, NamesTheBadRecord) {
  EXPECT_THAT(reading("a.jsonl", "{\"text\": \"a\"}\n\n{\"id\": 1, \"body\": \"b\"}"),
              refuses(R"(line 3 has no field "text" or "messages"; choose with --field from "text,body")"));
  EXPECT_THAT(reading("a.json", R"([{"text": "a"}, {"text": 5}])"), refuses("record 2, field \"text\": expected text"));
  EXPECT_THAT(reading("a.jsonl", "{\"text\": \"a\"}\n{\"text\": \"b"), refuses("line 2 is not valid JSON"));
}

TEST_F(Corpus, NamesWhatIsNotText) {
  EXPECT_THAT(reading("a.txt", "a\ncaf\xE9"), refuses("line 2 has the byte 0xE9"));
  EXPECT_THAT(reading("a.txt", "\xFF\xFEx\0"s), refuses("is UTF-16"));
  EXPECT_THAT(reading("a.txt", "x\0y\0"s), refuses("binary or UTF-16"));
  EXPECT_THAT(reading("a.jsonl.gz", "\x1F\x8B\x08"), refuses("gzip"));
  EXPECT_THAT(reading("a.parquet", "version https://git-lfs.github.com/spec/v1\n"), refuses("Git LFS pointer"));
  EXPECT_THAT(reading("a.csv", "id,text\n"), refuses("tables are not read"));
  EXPECT_THAT(reading("a.txt", "words", "body"), refuses("is plain text"));
  EXPECT_THAT(reading("a.txt", "\uFEFF \n"), refuses("is empty"));
  EXPECT_THAT(reading("a.json", "[]"), refuses("is empty"));
  EXPECT_THAT([&] { read_corpus(folder_ / "missing", "", {}); }, refuses("No such file"));
  EXPECT_THAT([&] { read_corpus(folder_.path(), "", {}); }, refuses("a.csv: tables are not read"));
}

TEST_F(Corpus, RefusesAFileOverTheLimit) {
  write_file(folder_ / "sparse", "");
  fs::resize_file(folder_ / "sparse", kMaxCorpusBytes + 1);
  EXPECT_THAT([&] { read_corpus(folder_ / "sparse", "", {}); }, refuses("limit of 1 GiB"));
}

}  // namespace
}  // namespace chmc
