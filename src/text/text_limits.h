#pragma once
// The limits on text files, as docs/text.md states them.

#include <cstddef>

namespace chmc {

/// On what is held whole: a text that is scored to its end, or Parquet from a pipe.
constexpr size_t kMaxCorpusBytes = size_t{1} << 30;
/// On the files of a text that is only passed through, and on the text taken from them.
constexpr size_t kMaxStreamedBytes = size_t{64} << 30;
constexpr size_t kMaxFolderEntries = size_t{1} << 20;

constexpr size_t kMaxTextRecordBytes = size_t{256} << 20;
/// A parsed value takes many times the two bytes that it can be written in.
constexpr size_t kMaxTextRecordValues = size_t{1} << 22;

}  // namespace chmc
