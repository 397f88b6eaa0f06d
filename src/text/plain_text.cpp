#include "text/plain_text.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/check.h"
#include "text/unicode.h"

namespace chmc {
namespace {

using namespace std::string_view_literals;

/// How files that are given by mistake start, and what to say about them.
constexpr auto kOtherFormats = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"\xFF\xFE", "is UTF-16 or UTF-32; save it as UTF-8"},
    {"\xFE\xFF", "is UTF-16; save it as UTF-8"},
    {"\0\0\xFE\xFF"sv, "is UTF-32; save it as UTF-8"},
    {"\x1F\x8B", "is compressed with gzip; unpack it first"},
    {"\x28\xB5\x2F\xFD", "is compressed with zstd; unpack it first"},
    {"\xFD\x37zXZ", "is compressed with xz; unpack it first"},
    {"BZh91AY&SY", "is compressed with bzip2; unpack it first"},
    {"\xFF\xFF\xFF\xFF", "is an Arrow stream; write the data set out with its to_parquet()"},
    {"ARROW1\0"sv, "is an Arrow file; write the table out as Parquet"},
    {"%PDF-", "is a PDF; give its text, as `pdftotext` writes it"},
    {"PK\x03\x04", "is a zip archive or an office document; give the text inside it"},
    {"version https://git-lfs.github.com/spec/", "is a Git LFS pointer; fetch the file with `git lfs pull`"},
});

void refuse_unless_text(std::string_view bytes, std::string_view origin, int64_t first_line) {
  const auto line_of = [&](size_t offset) { return std::ranges::count(bytes.substr(0, offset), '\n') + first_line; };
  if (const size_t zero = bytes.find('\0'); zero != std::string_view::npos) {
    refuse("{} is binary or UTF-16, not UTF-8 text: line {} has a zero byte", origin, line_of(zero));
  }
  if (const auto offset = find_invalid_utf8(bytes)) {
    refuse("{} is not valid UTF-8: line {} has the byte 0x{:02X}; save it as UTF-8", origin, line_of(*offset),
           static_cast<unsigned char>(bytes[*offset]));
  }
}

void use_unix_line_ends(std::string& text) {
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
}

}  // namespace

std::string plain_text(std::string bytes, std::string_view origin) {
  for (const auto& [start, complaint] : kOtherFormats) {
    if (bytes.starts_with(start)) refuse("{} {}", origin, complaint);
  }
  if (bytes.starts_with(kByteOrderMark)) bytes.erase(0, kByteOrderMark.size());
  return later_plain_text(std::move(bytes), origin, 1);
}

std::string later_plain_text(std::string bytes, std::string_view origin, int64_t first_line) {
  refuse_unless_text(bytes, origin, first_line);
  if (bytes.find('\r') != std::string::npos) use_unix_line_ends(bytes);
  return bytes;
}

}  // namespace chmc
