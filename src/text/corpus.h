#pragma once

#include <cstddef>
#include <string>

#include "text/side_files.h"

namespace chmc {

/// The limit on a file, and on the text taken from it.
constexpr size_t kMaxCorpusBytes = size_t{1} << 30;

/// The UTF-8 text of a plain, JSON Lines, JSON or Parquet file, or of standard input if `path` is "-".
/// Plain text loses only a byte-order mark and the CR of each CRLF.
/// Of records it takes `field`, or if that is empty "text" or else the chat in "messages", laid out by the
/// model's template; they are joined by a blank line. Text that is empty or too long is refused.
std::string read_corpus(const std::string& path, const std::string& field, const SideFiles& model_files);

}  // namespace chmc
