#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace chmc {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// A text file's bytes without a byte-order mark and the CR of each CRLF. Refuses what is not UTF-8 text.
std::string plain_text(std::string bytes, std::string_view origin);

/// The same for a later part of the file, which was cut neither within a character nor within a CRLF.
std::string later_plain_text(std::string bytes, std::string_view origin, int64_t first_line);

}  // namespace chmc
