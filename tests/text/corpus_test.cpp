#include "text/corpus.h"

#include <arrow/io/file.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>
#include <parquet/schema.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "support/errors.h"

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
  EXPECT_THAT(reading("a.parquet", bytes, "body"), refuses(R"(from "title", "text")"));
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

TEST_F(Corpus, NamesTheBadRecord) {
  EXPECT_THAT(reading("a.jsonl", "{\"text\": \"a\"}\n\n{\"id\": 1, \"body\": \"b\"}"),
              refuses(R"(line 3 has no field "text" or "messages"; choose with --field from "body", "id")"));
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
  EXPECT_THAT([&] { read_corpus(folder_.path(), "", {}); }, refuses("Is a directory"));
}

TEST_F(Corpus, RefusesAFileOverTheLimit) {
  write_file(folder_ / "sparse", "");
  fs::resize_file(folder_ / "sparse", kMaxCorpusBytes + 1);
  EXPECT_THAT([&] { read_corpus(folder_ / "sparse", "", {}); }, refuses("limit of 1 GiB"));
}

}  // namespace
}  // namespace chmc
