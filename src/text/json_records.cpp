#include "text/json_records.h"

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "base/check.h"
#include "text/conversation.h"
#include "text/layouts.h"
#include "text/plain_text.h"
#include "text/text_limits.h"
#include "text/unicode.h"

namespace chmc {
namespace {

/// A value up to this size is parsed in one go.
constexpr size_t kShortValueBytes = size_t{1} << 20;

/// Follows strings and brackets to the end of one value, or to where it has gone wrong. The parser judges the rest.
class ValueEnd {
 public:
  /// The value's length, if it ends within `text`. Each call gives a longer text with the same start.
  std::optional<size_t> find(std::string_view text) {
    for (; offset_ < text.size(); ++offset_) {
      const char byte = text[offset_];
      if (in_string_ ? ends_in_string(byte) : ends_at(byte)) return offset_ + 1;
      const bool is_bare_word = depth_ == 0 && !in_string_;
      if (is_bare_word && offset_ + 1 == text.size()) break;
      if (is_bare_word && std::string_view(",]} \t\r\n").find(text[offset_ + 1]) != std::string_view::npos) {
        return offset_ + 1;
      }
    }
    return std::nullopt;
  }

  int depth() const { return depth_; }
  size_t values() const { return values_; }

 private:
  bool ends_in_string(char byte) {
    if (escaped_ || byte == '\\') {
      escaped_ = !escaped_;
      return false;
    }
    in_string_ = byte != '"';
    return byte == '\n' || (!in_string_ && depth_ == 0);
  }

  bool ends_at(char byte) {
    if (kBlank.find(byte) != std::string_view::npos) return false;
    const char before = std::exchange(last_, byte);
    in_string_ = byte == '"';
    if (byte == ',' || byte == '{' || byte == '[') ++values_;
    if (byte == '}' || byte == ']') return --depth_ <= 0;
    if (byte != '{' && byte != '[') return false;
    // A line that was cut short must not swallow the rest of the file.
    return ++depth_ > kMaxJsonDepth || (before != ',' && before != ':' && before != '[');
  }

  size_t offset_ = 0;
  size_t values_ = 0;
  int depth_ = 0;
  char last_ = ',';
  bool in_string_ = false;
  bool escaped_ = false;
};

class JsonRecordReader {
 public:
  JsonRecordReader(TextInput& input, TextRecords& records) : input_(input), records_(records) {}

  void read_all() {
    for (bool is_first = true; !records_.done() && next(); is_first = false) {
      if (input_.text().starts_with(kByteOrderMark)) {  // Files that were joined each bring their own.
        input_.consume(kByteOrderMark.size());
        continue;
      }
      const auto length = value_length(kShortValueBytes, here());
      const bool is_one_line =
          input_.text().substr(0, length.value_or(kShortValueBytes)).find('\n') == std::string::npos;
      const std::string place = is_first && !is_one_line ? input_.origin() : here();
      if (length) records_.add(parse(*length, place), place);
      if (!length) read_long_value(place);
    }
  }

 private:
  using ItemSink = std::function<void(Json item, const std::string& place)>;

  std::string here() const { return fmt::format("{}, line {}", input_.origin(), input_.line()); }

  /// The next character that is not blank, which is left in the input.
  std::optional<char> next() {
    while (true) {
      input_.consume(std::min(input_.text().find_first_not_of(kBlank), input_.text().size()));
      if (!input_.text().empty()) return input_.text().front();
      if (!input_.extend()) return std::nullopt;
    }
  }

  bool skip(char wanted) {
    const bool is_there = next() == wanted;
    if (is_there) input_.consume(1);
    return is_there;
  }

  void expect(char wanted) {
    if (skip(wanted)) return;
    refuse("{} is not valid JSON: {} where '{}' should be", here(), next() ? "something else is" : "it ends", wanted);
  }

  /// Of the value that the input starts with, unless it is longer than `most`.
  std::optional<size_t> value_length(size_t most, const std::string& place) {
    ValueEnd end;
    while (true) {
      const auto length = end.find(input_.text().substr(0, most));
      if (end.depth() > kMaxJsonDepth) refuse("{} nests deeper than {} levels", place, kMaxJsonDepth);
      last_values_ = end.values();
      check_size(0, last_values_, place);
      if (length || input_.text().size() >= most) return length;
      if (!input_.extend()) return input_.text().size();
    }
  }

  /// Counts the value that was measured last as a part of a record that is being gathered.
  void hold(const std::string& place) {
    held_bytes_ += last_bytes_;
    held_values_ += last_values_ + 1;
    check_size(held_bytes_, held_values_, place);
  }

  static void check_size(size_t bytes, size_t values, const std::string& place) {
    if (bytes >= kMaxTextRecordBytes)
      refuse("{} reaches the limit of {} MiB on a record", place, kMaxTextRecordBytes >> 20);
    if (values > kMaxTextRecordValues)
      refuse("{} passes the limit of {} values in a record", place, kMaxTextRecordValues);
  }

  Json parse(size_t length, const std::string& place) {
    last_bytes_ = length;
    Json value = parse_json(input_.text().substr(0, length), place);
    input_.consume(length);
    return value;
  }

  Json whole_value(const std::string& place) {
    next();
    const size_t length = value_length(kMaxTextRecordBytes, place).value_or(kMaxTextRecordBytes);
    check_size(length, 0, place);
    return parse(length, place);
  }

  /// Hands over a list's items one by one. A chat is one text, so it is returned whole instead; otherwise null.
  Json read_items(const ItemSink& sink) {
    const std::string start = here();
    expect('[');
    Json chat;
    for (int64_t number = 1; next() != ']' || number > 1; ++number) {
      next();
      const std::string place = fmt::format("{}, record {} (line {})", input_.origin(), number, input_.line());
      Json item = whole_value(place);
      if (number == 1 ? is_message(item) && !records_.field_in(item) : !chat.is_null()) {
        hold(start);
        chat.push_back(std::move(item));
      } else {
        sink(std::move(item), place);
      }
      if (records_.done()) return {};
      if (!skip(',')) break;
    }
    expect(']');
    return chat;
  }

  void read_long_value(const std::string& place) {
    held_bytes_ = held_values_ = 0;
    if (next() == '{') {
      read_long_object(place);
      return;
    }
    const auto add = [&](const Json& item, const std::string& item_place) { records_.add(item, item_place); };
    records_.add(next() == '[' ? read_items(add) : whole_value(place), place);
  }

  /// Either one long record, or an object around a long list of them.
  void read_long_object(const std::string& place) {
    Json members = Json::object();
    bool gave_records = false;
    expect('{');
    do {
      if (next() != '"') expect('"');
      const std::string key = whole_value(place);
      hold(place);
      expect(':');
      const bool is_long_list = next() == '[' && !value_length(kShortValueBytes, place);
      const bool gives_records = is_long_list && !gave_records && records_.takes_items_of(members, key);
      if (gives_records || (is_long_list && !is_layout_key(key))) {
        // Of a list that is not wanted, one item stays for the refusal that names the fields.
        Json chat = read_items([&](Json item, const std::string& item_place) {
          Json one = Json::array({std::move(item)});
          if (gives_records) {
            gave_records = true;
            records_.add(Json::object({{key, one}}), item_place);
          } else {
            members.emplace(key, std::move(one));
          }
        });
        if (records_.done()) return;
        if (!chat.is_null()) members[key] = std::move(chat);
      } else {
        members[key] = whole_value(place);
      }
      hold(place);
    } while (skip(','));
    expect('}');
    if (!gave_records) records_.add(members, place);
  }

  TextInput& input_;
  TextRecords& records_;
  size_t last_bytes_ = 0;
  size_t last_values_ = 0;
  size_t held_bytes_ = 0;
  size_t held_values_ = 0;
};

}  // namespace

void read_json_records(TextInput& input, TextRecords& records) { JsonRecordReader(input, records).read_all(); }

}  // namespace chmc
