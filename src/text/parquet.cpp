#include "text/parquet.h"

#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/io/memory.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "base/check.h"
#include "base/progress.h"
#include "text/text_limits.h"

namespace chmc {
namespace {

constexpr int64_t kRowsAtOnce = 32;
/// For the pages and the rows being decoded. A few bytes of a file can stand for any number of either.
constexpr int64_t kMaxParquetMemory = int64_t{1} << 30;
/// On each list in the footer. The library follows the schema's nesting by recursion, before it can be checked.
constexpr int32_t kMaxFooterItems = 1 << 14;

/// Turns the values of one row into JSON.
class RowConverter {
 public:
  explicit RowConverter(const std::string& place) : place_(place) {}

  Json convert(const arrow::Array& array, int64_t index) {
    if (++values_ > kMaxTextRecordValues)
      refuse("{} passes the limit of {} values in a record", place_, kMaxTextRecordValues);
    if (array.IsNull(index)) return {};
    switch (array.type_id()) {
      case arrow::Type::STRING:
      case arrow::Type::BINARY:
        return text<arrow::BinaryArray>(array, index);
      case arrow::Type::LARGE_STRING:
      case arrow::Type::LARGE_BINARY:
        return text<arrow::LargeBinaryArray>(array, index);
      case arrow::Type::STRING_VIEW:
      case arrow::Type::BINARY_VIEW:
        return text<arrow::BinaryViewArray>(array, index);
      case arrow::Type::LIST:
        return list<arrow::ListArray>(array, index);
      case arrow::Type::LARGE_LIST:
        return list<arrow::LargeListArray>(array, index);
      case arrow::Type::FIXED_SIZE_LIST:
        return list<arrow::FixedSizeListArray>(array, index);
      case arrow::Type::MAP:
        return map(static_cast<const arrow::MapArray&>(array), index);
      case arrow::Type::STRUCT:
        return object(static_cast<const arrow::StructArray&>(array), index);
      case arrow::Type::DICTIONARY: {
        const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
        return convert(*coded.dictionary(), coded.GetValueIndex(index));
      }
      case arrow::Type::EXTENSION: {
        const auto& extension = static_cast<const arrow::ExtensionArray&>(array);
        const Json stored = convert(*extension.storage(), index);
        const bool is_json = extension.extension_type()->extension_name() == "arrow.json" && stored.is_string();
        return is_json ? parse_json(stored.get<std::string_view>(), place_) : stored;
      }
      default:
        return scalar(array, index);
    }
  }

 private:
  template <typename Strings>
  Json text(const arrow::Array& array, int64_t index) {
    const std::string_view view = static_cast<const Strings&>(array).GetView(index);
    bytes_ += view.size();
    if (bytes_ >= kMaxTextRecordBytes)
      refuse("{} reaches the limit of {} MiB on a record", place_, kMaxTextRecordBytes >> 20);
    return view;
  }

  template <typename Lists>
  Json list(const arrow::Array& array, int64_t index) {
    const auto& lists = static_cast<const Lists&>(array);
    Json items = Json::array();
    for (int64_t item = 0; item < lists.value_length(index); ++item) {
      items.push_back(convert(*lists.values(), lists.value_offset(index) + item));
    }
    return items;
  }

  Json map(const arrow::MapArray& maps, int64_t index) {
    Json members = Json::object();
    for (int64_t item = maps.value_offset(index); item < maps.value_offset(index + 1); ++item) {
      const Json key = convert(*maps.keys(), item);
      members[key.is_string() ? key.get<std::string>() : json_line(key)] = convert(*maps.items(), item);
    }
    return members;
  }

  Json object(const arrow::StructArray& structs, int64_t index) {
    Json members = Json::object();
    for (int field = 0; field < structs.num_fields(); ++field) {
      members[structs.type()->field(field)->name()] = convert(*structs.field(field), index);
    }
    return members;
  }

  /// Numbers and truth values as they are; dates and the like are no text, and count as null.
  static Json scalar(const arrow::Array& array, int64_t index) {
    if (!arrow::is_numeric(array.type_id()) && array.type_id() != arrow::Type::BOOL) return {};
    PARQUET_ASSIGN_OR_THROW(const auto value, array.GetScalar(index));
    const Json number = Json::parse(value->ToString(), nullptr, /*allow_exceptions=*/false);
    return number.is_discarded() ? Json() : number;
  }

  const std::string& place_;
  size_t values_ = 0;
  size_t bytes_ = 0;
};

void check_schema_depth(const parquet::schema::Node& node, int depth, std::string_view origin) {
  if (depth > kMaxJsonDepth) refuse("{} nests deeper than {} levels", origin, kMaxJsonDepth);
  if (!node.is_group()) return;
  const auto& group = static_cast<const parquet::schema::GroupNode&>(node);
  for (int field = 0; field < group.field_count(); ++field) check_schema_depth(*group.field(field), depth + 1, origin);
}

std::vector<int> needed_leaves(const parquet::SchemaDescriptor& schema, const TextRecords& records) {
  std::vector<std::string> names(schema.group_node()->field_count());
  for (int i = 0; i < std::ssize(names); ++i) names[i] = schema.group_node()->field(i)->name();
  const std::vector<std::string> needed = records.needed_columns(names);
  std::vector<int> leaves;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    if (std::ranges::count(needed, schema.GetColumnRoot(leaf)->name()) > 0) leaves.push_back(leaf);
  }
  return leaves;
}

std::unique_ptr<parquet::arrow::FileReader> open_table(const std::string& path, TextInput& input,
                                                       arrow::MemoryPool& pool) {
  std::shared_ptr<arrow::io::RandomAccessFile> source;
  if (is_read_once(path)) {
    source = std::make_shared<arrow::io::BufferReader>(arrow::Buffer::FromString(input.all_bytes()));
  } else {
    PARQUET_ASSIGN_OR_THROW(source, arrow::io::ReadableFile::Open(path, &pool));
  }
  // These settings read a page at a time, where the defaults read a whole group of rows.
  parquet::ReaderProperties pages(&pool);
  pages.enable_buffered_stream();
  pages.set_thrift_container_size_limit(kMaxFooterItems);
  parquet::ArrowReaderProperties rows(/*use_threads=*/false);
  rows.set_pre_buffer(false);
  rows.set_batch_size(kRowsAtOnce);
  auto file = parquet::ParquetFileReader::Open(source, pages);
  check_schema_depth(*file->metadata()->schema()->group_node(), 0, input.origin());
  PARQUET_ASSIGN_OR_THROW(auto table, parquet::arrow::FileReader::Make(&pool, std::move(file), rows));
  return table;
}

void read_rows(parquet::arrow::FileReader& table, const std::string& origin, TextRecords& records) {
  const std::vector<int> leaves = needed_leaves(*table.parquet_reader()->metadata()->schema(), records);
  int64_t number = 0;
  for (int group = 0; group < table.num_row_groups(); ++group) {
    PARQUET_ASSIGN_OR_THROW(const auto batches, table.GetRecordBatchReader({group}, leaves));
    for (const auto& next : *batches) {
      check_for_stop();
      PARQUET_THROW_NOT_OK(next.status());
      PARQUET_ASSIGN_OR_THROW(const auto rows, (*next)->ToStructArray());
      for (int64_t row = 0; row < rows->length(); ++row) {
        const std::string place = fmt::format("{}, row {}", origin, ++number);
        records.add(RowConverter(place).convert(*rows, row), place);
        if (records.done()) return;
      }
    }
  }
}

}  // namespace

void read_parquet_records(const std::string& path, TextInput& input, TextRecords& records) {
  arrow::ProxyMemoryPool counted(arrow::system_memory_pool());
  arrow::CappedMemoryPool pool(&counted, kMaxParquetMemory);
  try {
    read_rows(*open_table(path, input, pool), input.origin(), records);
  } catch (const parquet::ParquetException& error) {
    const std::string_view message = error.what();
    refuse("{} cannot be read as Parquet: {}", input.origin(), message.substr(0, message.find('\n')));
  }
}

}  // namespace chmc
