#pragma once

#include <string>
#include <string_view>

namespace chmc {

/// A text file's bytes without a byte-order mark and the CR of each CRLF. Refuses what is not UTF-8 text.
std::string plain_text(std::string bytes, std::string_view origin);

}  // namespace chmc
