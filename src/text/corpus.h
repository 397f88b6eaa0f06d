#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/side_files.h"
#include "text/text_limits.h"

namespace chmc {

/// A text, as docs/text.md describes it: plain, JSON Lines, JSON or Parquet files, folders of them, or "-" for
/// standard input. Files and records are joined by a blank line, and chats are laid out by the model's template.
struct TextSource {
  std::vector<std::string> paths;
  std::string field;  ///< Of the records. Files that lack it are read by their layout, but one must have it,
  bool field_fits_another = false;  ///< unless another of the job's texts does.
  size_t most_bytes = kMaxStreamedBytes;
};

/// Takes the next whole characters of a text, and says whether it wants more.
using TextSink = std::function<bool(std::string_view)>;

/// Reads no further than the sink wants, and holds no more than a record. Refuses a text that is empty or too long.
void stream_corpus(const TextSource& source, const SideFiles& model_files, const TextSink& sink);

/// All of one text.
std::string read_corpus(const std::string& path, const std::string& field, const SideFiles& model_files);

/// Whether the first record of some file has the field. If none has, and none is a pipe, which cannot be looked at
/// ahead of its reading, the field is refused.
bool check_field(const std::vector<std::string>& paths, const std::string& field);

}  // namespace chmc
