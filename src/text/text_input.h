#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace chmc {

/// How messages name a path, of which "-" is standard input.
std::string origin_of(const std::string& path);

/// Whether a second reader of the path would miss what the first took, as with a pipe.
bool is_read_once(const std::string& path);

/// A file or a pipe, turned into plain_text() a block at a time. Only what has not been consumed is held.
class TextInput {
 public:
  explicit TextInput(const std::string& path);

  const std::string& origin() const { return origin_; }

  // For input that may be binary, before any extend().
  std::string_view first_bytes() const { return raw_; }
  std::string all_bytes();

  /// Adds a block of whole characters to text(), whose earlier views end there. False at the end of the input.
  bool extend();
  std::string_view text() const { return std::string_view(text_).substr(consumed_); }
  void consume(size_t count);
  /// The line on which text() starts.
  int64_t line() const { return line_; }

 private:
  void read_block();

  std::string origin_;
  std::shared_ptr<std::FILE> file_;
  std::string raw_;
  std::string text_;
  size_t bytes_read_ = 0;
  size_t consumed_ = 0;
  int64_t line_ = 1;
  int64_t raw_line_ = 1;
  bool started_ = false;
  bool ended_ = false;
};

}  // namespace chmc
