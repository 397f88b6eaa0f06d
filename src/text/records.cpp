#include "text/records.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/check.h"
#include "base/json.h"
#include "text/chat.h"
#include "text/corpus.h"
#include "text/parquet.h"
#include "text/unicode.h"

namespace chmc {
namespace {

constexpr size_t kMaxFieldsShown = 20;

/// A message's content is a string, null beside a tool call, or a list of parts of which some are text.
std::string content_text(const Json& content) {
  if (content.is_null()) return "";
  if (!content.is_array()) return content.get<std::string>();
  std::string text;
  for (const Json& part : content) text += part.is_string() ? part.get<std::string>() : part.value("text", "");
  return text;
}

/// Gathers the text of one file's records. `place` names a record in messages.
class Joiner {
 public:
  explicit Joiner(const RecordOptions& options) : options_(options) {}

  std::string choose_field(const std::vector<std::string>& names, std::string_view place) const {
    using Names = std::vector<std::string_view>;
    const Names wanted = options_.field.empty() ? Names{"text", "messages"} : Names{options_.field};
    const auto found = std::ranges::find_first_of(wanted, names);
    if (found != wanted.end()) return std::string(*found);
    if (names.empty()) refuse("{} has no fields", place);
    refuse("{} has no field {:?}; choose with --field from {:?}{}", place, fmt::join(wanted, " or "),
           fmt::join(std::span(names).first(std::min(names.size(), kMaxFieldsShown)), ", "),
           names.size() > kMaxFieldsShown ? ", ..." : "");
  }

  /// A JSON document or line: one record, or a list of them.
  void add_records(const Json& value, std::string_view place) {
    if (!value.is_array() || is_chat(value)) {
      add_record(value, place);
      return;
    }
    for (size_t i = 0; i < value.size(); ++i) add_record(value[i], fmt::format("{}, record {}", place, i + 1));
  }

  void add_value(const Json& value, std::string_view place) {
    if (is_chat(value)) {
      append(chat_text(value, place), place);
    } else if (value.is_array()) {
      for (const Json& item : value) add_value(item, place);
    } else if (value.is_string()) {
      append(value.get<std::string_view>(), place);
    } else if (!value.is_null()) {
      refuse("{}: expected text or messages with a role and a content, found a JSON {}", place, value.type_name());
    }
  }

  std::string take() { return std::move(text_); }

 private:
  static bool is_chat(const Json& value) { return value.is_array() && !value.empty() && value[0].contains("role"); }

  void add_record(const Json& record, std::string_view place) {
    if (!record.is_object()) {
      add_value(record, place);
      return;
    }
    std::vector<std::string> names;
    for (const auto& item : record.items()) names.push_back(item.key());
    const std::string field = choose_field(names, place);
    add_value(record.at(field), fmt::format("{}, field {:?}", place, field));
  }

  std::string chat_text(const Json& chat, std::string_view place) {
    std::vector<Message> messages;
    try {
      for (const Json& message : chat) {
        const Json content = message.contains("tool_calls") ? message.value("content", Json()) : message.at("content");
        messages.push_back({.role = message.at("role").get<std::string>(), .content = content_text(content)});
        std::erase(messages.back().content, '\0');  // The formatter takes C strings.
      }
    } catch (const Json::exception&) {
      refuse(R"({}: message {} needs a "role" and a "content" that are text)", place, messages.size() + 1);
    }
    if (!template_) template_ = chat_templates(*options_.model_files)["default"];
    if (template_->empty()) refuse("{} is a chat, and the model has no chat template; give plain text instead", place);
    auto text = apply_chat_template(*template_, messages);
    if (!text) refuse("{} is a chat, and the model's chat template is of no known family; give formatted text", place);
    return std::move(*text);
  }

  void append(std::string_view text, std::string_view place) {
    if (find_invalid_utf8(text)) refuse("{} is not valid UTF-8", place);
    if (std::exchange(started_, true)) text_ += "\n\n";
    if (text_.size() + text.size() > kMaxCorpusBytes) {
      refuse("{} holds more than {} GiB of text; give a part of it", options_.origin, kMaxCorpusBytes >> 30);
    }
    text_ += text;
  }

  RecordOptions options_;
  std::optional<std::string> template_;
  std::string text_;
  bool started_ = false;
};

std::string_view first_line(std::string_view text) { return text.substr(0, text.find('\n')); }

/// JSON Lines files are often named .json, so the contents decide: the first line is a whole value, and more follow.
bool is_json_lines(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  const std::string_view line = first_line(text);
  return text.find_first_not_of(kBlank, line.size()) != std::string_view::npos && Json::accept(line);
}

}  // namespace

std::string join_json_records(std::string_view text, const RecordOptions& options) {
  Joiner joiner(options);
  if (!is_json_lines(text)) {
    joiner.add_records(parse_json(text, options.origin), options.origin);
    return joiner.take();
  }
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = first_line(text);
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.find_first_not_of(kBlank) == std::string_view::npos) continue;
    const std::string place = fmt::format("{}, line {}", options.origin, number);
    joiner.add_records(parse_json(line, place), place);
  }
  return joiner.take();
}

std::string join_parquet_records(std::string_view bytes, const RecordOptions& options) {
  Joiner joiner(options);
  int64_t row = 0;
  read_parquet_column(
      bytes, options.origin,
      [&](const std::vector<std::string>& names) { return joiner.choose_field(names, options.origin); },
      [&](const Json& value) { joiner.add_value(value, fmt::format("{}, row {}", options.origin, ++row)); });
  return joiner.take();
}

}  // namespace chmc
