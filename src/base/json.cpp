#include "base/json.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <memory>
#include <utility>

#include "base/check.h"

namespace chmc {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::array<std::pair<std::string_view, double>, 3> kPythonNumbers{
    {{"NaN", std::numeric_limits<double>::quiet_NaN()}, {"Infinity", kInfinity}, {"-Infinity", -kInfinity}}};

// The library neither reads nor writes those words, so they pass through it as strings that start with a mark.
constexpr std::string_view kNumberMark = "\x01number ";
constexpr std::string_view kQuotedNumberMark = R"("\u0001number )";

/// One pass over a text, which enforces the limits and respells what only Python reads.
class JsonScan {
 public:
  JsonScan(std::string_view text, std::string_view origin, int64_t max_values) : text_(text) {
    int64_t depth = 0;
    int64_t values = 0;
    while (place_ < text_.size()) {
      const char letter = text_[place_];
      const bool opens = letter == '[' || letter == '{';
      if (opens && ++depth > kMaxJsonDepth) refuse("{} nests deeper than {} levels", origin, kMaxJsonDepth);
      if (letter == ']' || letter == '}') --depth;
      if ((opens || letter == ',' || letter == ':') && ++values > max_values) {
        refuse("{} has more than {} values", origin, max_values);
      }
      if (letter == '"') {
        pass_string();
      } else if ((letter != 'N' && letter != 'I' && letter != '-') || !pass_python_number()) {
        ++place_;
      }
      if (marked_ > max_values) refuse("{} has more than {} values", origin, max_values);
    }
    if (copied_ > 0) respelt_ += text_.substr(copied_);
  }

  std::string_view strict_text() const { return copied_ > 0 ? std::string_view(respelt_) : text_; }
  bool marked_numbers() const { return marked_ > 0; }

 private:
  static constexpr size_t kEscapeBytes = 6;

  void replace(size_t count, std::string_view spelling) {
    respelt_.append(text_.substr(copied_, place_ - copied_)).append(spelling);
    copied_ = place_ += count;
  }

  bool pass_python_number() {
    for (const auto& [word, number] : kPythonNumbers) {
      if (!text_.substr(place_).starts_with(word)) continue;
      replace(word.size(), fmt::format("{}{}\"", kQuotedNumberMark, word));
      ++marked_;
      return true;
    }
    return false;
  }

  /// For an escape of the first half of a surrogate pair 1, of the second half 2, and for anything else 0.
  int surrogate_half(size_t place) const {
    const std::string_view escape = text_.substr(place, kEscapeBytes);
    unsigned unit = 0;
    if (escape.starts_with("\\u")) std::from_chars(&escape[1] + 1, std::to_address(escape.end()), unit, 16);
    return unit < 0xD800 || unit > 0xDFFF ? 0 : unit < 0xDC00 ? 1 : 2;
  }

  void pass_string() {
    for (++place_; place_ < text_.size() && text_[place_] != '"';) {
      if (text_[place_] != '\\') {
        ++place_;
      } else if (const int half = surrogate_half(place_); half == 0) {
        place_ += 2;
      } else if (half == 1 && surrogate_half(place_ + kEscapeBytes) == 2) {
        place_ += 2 * kEscapeBytes;
      } else {
        replace(kEscapeBytes, "\\ufffd");
      }
    }
    ++place_;
  }

  std::string_view text_;
  size_t place_ = 0;
  std::string respelt_;  // stands for the text before copied_
  size_t copied_ = 0;
  int64_t marked_ = 0;
};

template <typename Change>
void change_leaves(Json& value, const Change& change) {
  if (!value.is_structured()) {
    change(value);
    return;
  }
  for (Json& child : value) change_leaves(child, change);
}

void unmark_number(Json& leaf) {
  if (!leaf.is_string() || !leaf.get<std::string_view>().starts_with(kNumberMark)) return;
  const std::string word = leaf.get<std::string>().substr(kNumberMark.size());
  for (const auto& [known, number] : kPythonNumbers) {
    if (word == known) leaf = number;
  }
}

void mark_number(Json& leaf) {
  if (!leaf.is_number_float() || std::isfinite(leaf.get<double>())) return;
  leaf = fmt::format("{}{}", kNumberMark, std::isnan(leaf.get<double>()) ? "NaN" : leaf > 0 ? "Infinity" : "-Infinity");
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin, int64_t max_values) try {
  const JsonScan scan(text, origin, max_values);
  Json value = Json::parse(scan.strict_text());
  if (scan.marked_numbers()) change_leaves(value, unmark_number);
  return value;
} catch (const Json::exception& error) {
  const std::string_view message = error.what();
  refuse("{} is not valid JSON: {}", origin, message.substr(message.find("] ") + 2, 200));
}

std::string json_line(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string pretty_json(const Json& value) { return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

std::string python_json(Json value) {
  change_leaves(value, mark_number);
  const std::string marked = pretty_json(value);
  std::string text;
  size_t done = 0;
  // The space before it tells an opening quote from an escaped one.
  const std::string opening = fmt::format(" {}", kQuotedNumberMark);
  for (size_t found = 0; (found = marked.find(opening, done)) != std::string::npos;) {
    const size_t word = found + opening.size();
    const size_t end = marked.find('"', word);
    text.append(marked, done, found + 1 - done).append(marked, word, end - word);
    done = end + 1;
  }
  return text.append(marked, done);
}

}  // namespace chmc
