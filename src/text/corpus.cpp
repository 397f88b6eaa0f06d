#include "text/corpus.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/check.h"
#include "base/suggest.h"
#include "text/plain_text.h"
#include "text/records.h"
#include "text/unicode.h"

namespace chmc {
namespace {

[[noreturn]] void refuse_unreadable(std::string_view origin) {
  refuse("cannot read {}: {}", origin, std::generic_category().message(errno));
}

[[noreturn]] void refuse_too_long(std::string_view origin) {
  refuse("{} is larger than the limit of {} GiB; give a part of it", origin, kMaxCorpusBytes >> 30);
}

std::string read_stream(std::FILE* stream, std::string_view origin) {
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  while (const size_t count = std::fread(buffer.data(), 1, buffer.size(), stream)) {
    if (bytes.size() + count > kMaxCorpusBytes) refuse_too_long(origin);
    bytes.append(buffer.data(), count);
  }
  if (std::ferror(stream) != 0) refuse_unreadable(origin);
  return bytes;
}

/// Reads a pipe as well as a file.
std::string read_path(const std::string& path) {
  std::error_code has_no_size;
  if (std::filesystem::file_size(path, has_no_size) > kMaxCorpusBytes && !has_no_size) refuse_too_long(path);
  const auto close = [](std::FILE* open_file) { std::fclose(open_file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  if (!file) refuse_unreadable(path);
  return read_stream(file.get(), path);
}

void refuse_if_blank(std::string_view text, std::string_view origin) {
  if (text.find_first_not_of(kBlank) == std::string_view::npos) refuse("{} is empty: it holds no text", origin);
}

/// Whether the text opens as {"key", [{"key" or ["text" do.
bool opens_like_json(std::string_view text) {
  const size_t first = text.find_first_not_of(kBlank);
  const size_t quote = text.find_first_not_of("[{ \t\r\n");
  return quote != std::string_view::npos && quote > first && text[quote] == '"';
}

std::string extract_text(std::string bytes, const std::string& extension, const RecordOptions& options) {
  const bool signed_parquet = bytes.starts_with("PAR1") && (bytes.ends_with("PAR1") || extension == ".parquet");
  if (signed_parquet) return join_parquet_records(bytes, options);
  std::string text = plain_text(std::move(bytes), options.origin);
  refuse_if_blank(text, options.origin);
  if (extension == ".parquet") refuse("{} cannot be read as Parquet: it is text", options.origin);
  if (extension == ".csv" || extension == ".tsv") {
    refuse("{}: tables are not read; give JSON Lines or Parquet, or name it .txt to take it whole", options.origin);
  }
  const bool named_json = extension == ".json" || extension == ".jsonl" || extension == ".ndjson";
  const bool named_plain = extension == ".txt" && options.field.empty();
  if (named_json || (!named_plain && opens_like_json(text))) return join_json_records(text, options);
  if (!options.field.empty()) refuse("{} is plain text, so it has no field {:?}", options.origin, options.field);
  return text;
}

}  // namespace

std::string read_corpus(const std::string& path, const std::string& field, const SideFiles& model_files) {
  const std::string origin = path == "-" ? "standard input" : path;
  std::string text = extract_text(path == "-" ? read_stream(stdin, origin) : read_path(path),
                                  lower_case(std::filesystem::path(path).extension().string()),
                                  {.origin = origin, .field = field, .model_files = &model_files});
  refuse_if_blank(text, origin);
  return text;
}

}  // namespace chmc
