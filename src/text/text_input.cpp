#include "text/text_input.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "base/check.h"
#include "base/progress.h"
#include "text/plain_text.h"
#include "text/text_limits.h"
#include "text/unicode.h"

namespace chmc {
namespace {

constexpr size_t kInputBlockBytes = size_t{1} << 16;

[[noreturn]] void refuse_unreadable(std::string_view origin) {
  refuse("cannot read {}: {}", origin, std::generic_category().message(errno));
}

std::shared_ptr<std::FILE> open_input(const std::string& path) {
  if (path == "-") return {stdin, [](std::FILE* /*stays_open*/) {}};
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) refuse_unreadable(path);
  return {file, [](std::FILE* open_file) { std::fclose(open_file); }};
}

}  // namespace

std::string origin_of(const std::string& path) { return path == "-" ? "standard input" : path; }

bool is_read_once(const std::string& path) {
  std::error_code left_to_the_reader;
  return path == "-" || std::filesystem::is_other(path, left_to_the_reader);
}

TextInput::TextInput(const std::string& path) : origin_(origin_of(path)), file_(open_input(path)) { read_block(); }

void TextInput::read_block() {
  check_for_stop();
  const size_t held = raw_.size();
  raw_.resize(held + kInputBlockBytes);
  const size_t count = std::fread(raw_.data() + held, 1, kInputBlockBytes, file_.get());
  if (std::ferror(file_.get()) != 0) refuse_unreadable(origin_);
  raw_.resize(held + count);
  ended_ = count < kInputBlockBytes;
  bytes_read_ += count;
  if (bytes_read_ > kMaxStreamedBytes) {
    refuse("{} is larger than the limit of {} GiB; give a part of it", origin_, kMaxStreamedBytes >> 30);
  }
}

std::string TextInput::all_bytes() {
  while (!ended_) {
    if (raw_.size() + kInputBlockBytes > kMaxCorpusBytes) {
      refuse("{} reaches the limit of {} GiB on Parquet from a pipe; give it as a file", origin_,
             kMaxCorpusBytes >> 30);
    }
    read_block();
  }
  return std::exchange(raw_, {});
}

bool TextInput::extend() {
  if (started_ && !ended_) read_block();
  if (raw_.empty()) return false;
  // The last character may lack its end, and a CR may be half of a line end.
  size_t whole = ended_ ? raw_.size() : character_start(raw_, raw_.size() - 1);
  if (!ended_ && raw_[whole - 1] == '\r') --whole;
  const std::string block = std::exchange(started_, true) ? later_plain_text(raw_.substr(0, whole), origin_, raw_line_)
                                                          : plain_text(raw_.substr(0, whole), origin_);
  raw_.erase(0, whole);
  raw_line_ += std::ranges::count(block, '\n');
  text_.erase(0, std::exchange(consumed_, 0));
  text_ += block;
  return true;
}

void TextInput::consume(size_t count) {
  line_ += std::ranges::count(text().substr(0, count), '\n');
  consumed_ += count;
}

}  // namespace chmc
