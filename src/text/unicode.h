#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace chmc {

/// What a blank line may hold, with its end.
constexpr std::string_view kBlank = " \t\r\n";

/// The offset of the first byte that is not part of a valid UTF-8 sequence.
std::optional<size_t> find_invalid_utf8(std::string_view text);

// These take text that is not empty. On invalid UTF-8 they stay in bounds, and their result has no meaning.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);
char32_t code_point(std::string_view character);

/// Where the character that holds the byte at `offset` begins; the text's size if `offset` is past it.
size_t character_start(std::string_view text, size_t offset);

std::string to_utf8(char32_t code);

}  // namespace chmc
