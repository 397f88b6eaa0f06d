#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace chmc {
namespace {

bool continues_character(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

/// The length of the first character, or a negative number if it is invalid.
utf8proc_ssize_t decode_first(std::string_view text, int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
}

}  // namespace

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  for (size_t offset = 0; offset < text.size();) {
    int32_t code = 0;
    const auto length = static_cast<uint8_t>(text[offset]) < 0x80 ? 1 : decode_first(text.substr(offset), code);
    if (length < 0) return offset;
    offset += length;
  }
  return std::nullopt;
}

std::string_view first_character(std::string_view text) {
  size_t end = 1;
  while (end < text.size() && continues_character(text[end])) ++end;
  return text.substr(0, end);
}

std::string_view last_character(std::string_view text) {
  size_t begin = text.size() - 1;
  while (begin > 0 && continues_character(text[begin])) --begin;
  return text.substr(begin);
}

size_t character_start(std::string_view text, size_t offset) {
  constexpr size_t kMostContinuations = 3;
  if (offset >= text.size()) return text.size();
  const size_t earliest = offset - std::min(offset, kMostContinuations);
  while (offset > earliest && continues_character(text[offset])) --offset;
  return offset;
}

char32_t code_point(std::string_view character) {
  int32_t code = 0;
  decode_first(character, code);
  return static_cast<char32_t>(code);
}

std::string to_utf8(char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

}  // namespace chmc
