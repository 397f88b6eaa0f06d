#include "text/corpus.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/check.h"
#include "text/records.h"
#include "text/unicode.h"

namespace chmc {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// How files that are given by mistake start, and what to say about them.
constexpr auto kOtherFormats = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"\xFF\xFE", "is UTF-16 or UTF-32; save it as UTF-8"},
    {"\xFE\xFF", "is UTF-16; save it as UTF-8"},
    {"\0\0\xFE\xFF"sv, "is UTF-32; save it as UTF-8"},
    {"\x1F\x8B", "is compressed with gzip; unpack it first"},
    {"\x28\xB5\x2F\xFD", "is compressed with zstd; unpack it first"},
    {"PK\x03\x04", "is a zip archive or an office document; give the text inside it"},
    {"version https://git-lfs.github.com/spec/", "is a Git LFS pointer; fetch the file with `git lfs pull`"},
});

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

void refuse_unless_text(std::string_view bytes, std::string_view origin) {
  const auto line_of = [&](size_t offset) { return std::ranges::count(bytes.substr(0, offset), '\n') + 1; };
  if (const size_t zero = bytes.find('\0'); zero != std::string_view::npos) {
    refuse("{} is binary or UTF-16, not UTF-8 text: line {} has a zero byte", origin, line_of(zero));
  }
  if (const auto offset = find_invalid_utf8(bytes)) {
    refuse("{} is not valid UTF-8: line {} has the byte 0x{:02X}; save it as UTF-8", origin, line_of(*offset),
           static_cast<unsigned char>(bytes[*offset]));
  }
}

void refuse_if_blank(std::string_view text, std::string_view origin) {
  if (text.find_first_not_of(kBlank) == std::string_view::npos) refuse("{} is empty: it holds no text", origin);
}

std::string lower_case_extension(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

/// Whether the text opens as {"key", [{"key" or ["text" do.
bool opens_like_json(std::string_view text) {
  const size_t first = text.find_first_not_of(kBlank);
  const size_t quote = text.find_first_not_of("[{ \t\r\n");
  return quote != std::string_view::npos && quote > first && text[quote] == '"';
}

void use_unix_line_ends(std::string& text) {
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
}

std::string extract_text(std::string bytes, const std::string& extension, const RecordOptions& options) {
  for (const auto& [start, complaint] : kOtherFormats) {
    if (bytes.starts_with(start)) refuse("{} {}", options.origin, complaint);
  }
  if (extension == ".parquet" || (bytes.starts_with("PAR1") && bytes.ends_with("PAR1"))) {
    return join_parquet_records(bytes, options);
  }
  if (extension == ".csv" || extension == ".tsv") {
    refuse("{}: tables are not read; give JSON Lines or Parquet, or name it .txt to take it whole", options.origin);
  }
  refuse_unless_text(bytes, options.origin);
  if (bytes.starts_with(kByteOrderMark)) bytes.erase(0, kByteOrderMark.size());
  refuse_if_blank(bytes, options.origin);
  const bool named_json = extension == ".json" || extension == ".jsonl" || extension == ".ndjson";
  const bool named_plain = extension == ".txt" && options.field.empty();
  if (named_json || (!named_plain && opens_like_json(bytes))) return join_json_records(bytes, options);
  if (!options.field.empty()) refuse("{} is plain text, so it has no field {:?}", options.origin, options.field);
  use_unix_line_ends(bytes);
  return bytes;
}

}  // namespace

std::string read_corpus(const std::string& path, const std::string& field, const SideFiles& model_files) {
  const std::string origin = path == "-" ? "standard input" : path;
  std::string text =
      extract_text(path == "-" ? read_stream(stdin, origin) : read_path(path), lower_case_extension(path),
                   {.origin = origin, .field = field, .model_files = &model_files});
  refuse_if_blank(text, origin);
  return text;
}

}  // namespace chmc
