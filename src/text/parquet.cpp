#include "text/parquet.h"

#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <parquet/column_reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "base/check.h"
#include "text/corpus.h"

namespace chmc {
namespace {

/// Reads one leaf column of strings row by row. Parquet stores a list as its items, each with a level that
/// says whether it starts a row.
class StringColumn {
 public:
  StringColumn(parquet::RowGroupReader& group, int leaf)
      : reader_(std::static_pointer_cast<parquet::ByteArrayReader>(group.Column(leaf))) {
    advance();
  }

  bool at_end() const { return at_end_; }

  /// The next row's items. A null, and the stand-in for an empty list, are null.
  Json::array_t next_row() {
    Json::array_t row;
    size_t bytes = 0;
    do {
      bytes += sizeof(Json) + (item_.is_string() ? item_.get<std::string_view>().size() : 0);
      if (bytes > kMaxCorpusBytes) throw parquet::ParquetException("a row is longer than the limit on text");
      row.push_back(std::exchange(item_, nullptr));
      advance();
    } while (!at_end_ && repetition_ > 0);
    return row;
  }

 private:
  void advance() {
    int16_t definition = 0;
    int64_t values = 0;
    parquet::ByteArray value;
    at_end_ = !reader_->HasNext() || reader_->ReadBatch(1, &definition, &repetition_, &value, &values) == 0;
    if (values > 0) item_ = std::string(std::string_view(value));
  }

  std::shared_ptr<parquet::ByteArrayReader> reader_;
  Json item_;
  int16_t repetition_ = 0;
  bool at_end_ = false;
};

/// The leaf columns that hold a top-level column's strings.
struct Leaves {
  int text;
  std::optional<int> role;
};

std::optional<Leaves> find_leaves(const parquet::SchemaDescriptor& schema, const std::string& name) {
  std::optional<int> role;
  std::optional<int> content;
  std::optional<int> strings;
  int count = 0;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    if (schema.GetColumnRoot(leaf)->name() != name) continue;
    ++count;
    const parquet::ColumnDescriptor& column = *schema.Column(leaf);
    if (column.physical_type() != parquet::Type::BYTE_ARRAY || column.max_repetition_level() > 1) continue;
    strings = leaf;
    if (column.name() == "role") role = leaf;
    if (column.name() == "content") content = leaf;
  }
  if (count == 1 && strings) return Leaves{.text = *strings};
  if (role && content) return Leaves{.text = *content, .role = role};
  return std::nullopt;
}

Json to_messages(const Json::array_t& roles, const Json::array_t& contents) {
  if (roles.size() != contents.size()) throw parquet::ParquetException("a row's roles and contents differ in number");
  Json messages = Json::array();
  for (size_t i = 0; i < roles.size(); ++i) {
    if (!roles[i].is_null() || !contents[i].is_null())
      messages.push_back({{"role", roles[i]}, {"content", contents[i]}});
  }
  return messages;
}

void read_group(parquet::RowGroupReader& group, const Leaves& leaves, const std::function<void(const Json&)>& sink) {
  StringColumn texts(group, leaves.text);
  std::optional<StringColumn> roles;
  if (leaves.role) roles.emplace(group, *leaves.role);
  while (!texts.at_end()) {
    Json::array_t row = texts.next_row();
    const Json record = roles ? to_messages(roles->next_row(), row) : Json(std::move(row));
    sink(record);
  }
}

}  // namespace

void read_parquet_column(std::string_view bytes, std::string_view origin, const ColumnChooser& choose,
                         const std::function<void(const Json&)>& sink) {
  try {
    const auto file = parquet::ParquetFileReader::Open(
        std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(bytes)));
    const parquet::SchemaDescriptor& schema = *file->metadata()->schema();
    std::vector<std::string> names(schema.group_node()->field_count());
    for (int i = 0; i < std::ssize(names); ++i) names[i] = schema.group_node()->field(i)->name();
    const std::string name = choose(names);
    const auto leaves = find_leaves(schema, name);
    if (!leaves) refuse("{}: the column {:?} holds neither text nor chat messages", origin, name);
    for (int group = 0; group < file->metadata()->num_row_groups(); ++group) {
      read_group(*file->RowGroup(group), *leaves, sink);
    }
  } catch (const parquet::ParquetException& error) {
    const std::string_view message = error.what();
    refuse("{} cannot be read as Parquet: {}", origin, message.substr(0, message.find('\n')));
  }
}

}  // namespace chmc
