#include "text/conversation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/suggest.h"

namespace chmc {
namespace {

constexpr auto kRoleKeys = std::to_array<std::string_view>({"role", "from"});
constexpr auto kCallKeys = std::to_array<std::string_view>({"tool_calls", "function_call", "function_calls"});
constexpr auto kResultKeys = std::to_array<std::string_view>({"tool_responses", "tool_results"});
constexpr auto kOfferKeys = std::to_array<std::string_view>({"tools", "functions", "documents"});
constexpr auto kSystemKeys = std::to_array<std::string_view>({"system", "system_prompt", "system_message"});
constexpr auto kAttachmentKeys = std::to_array<std::string_view>({"images", "audio", "attachments"});
constexpr auto kMediaWords = std::to_array<std::string_view>({"image", "audio", "video", "file", "inline"});

constexpr auto kRoleNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"user", "user"},
    {"human", "user"},
    {"prompter", "user"},
    {"assistant", "assistant"},
    {"gpt", "assistant"},
    {"chatgpt", "assistant"},
    {"bard", "assistant"},
    {"bing", "assistant"},
    {"bot", "assistant"},
    {"model", "assistant"},
    {"function_call", "assistant"},
    {"observation", "tool"},
    {"system", "system"},
});

const Json& member_of(const Json& object, std::string_view key) {
  static const Json kNothing;
  const auto found = object.find(key);
  return found == object.end() ? kNothing : *found;
}

bool is_filled(const Json& value) {
  return !is_absent(value) && (value.is_string() ? !value.get<std::string_view>().empty() : !value.empty());
}

std::string usual_role(const std::string& role) {
  const auto* const found = std::ranges::find(kRoleNames, lower_case(role), &decltype(kRoleNames)::value_type::first);
  return found == kRoleNames.end() ? role : std::string(found->second);
}

std::string written_out(const Json& value) { return value.is_string() ? value.get<std::string>() : json_line(value); }

std::string tagged(std::string_view tag, std::string_view text) { return fmt::format("<{0}>\n{1}\n</{0}>", tag, text); }

void add_line(std::string& text, std::string_view line) {
  if (!text.empty() && !line.empty() && !text.ends_with('\n')) text += '\n';
  text += line;
}

std::string call_text(const Json& call) {
  const Json& function = member_of(call, "function").is_object() ? call.at("function") : call;
  constexpr auto kArgumentKeys = std::to_array<std::string_view>({"arguments", "input", "args", "parameters"});
  const auto* const key = std::ranges::find_if(kArgumentKeys, [&](auto name) { return function.contains(name); });
  if (!function.contains("name") || key == kArgumentKeys.end()) return tagged("tool_call", written_out(function));
  return tagged("tool_call", fmt::format(R"({{"name": {}, "arguments": {}}})", json_line(function.at("name")),
                                         written_out(function.at(*key))));
}

/// Calls `visit` with each item of a list, or with a value that is none.
void for_each_item(const Json& value, const auto& visit) {
  if (!is_filled(value)) return;
  if (!value.is_array()) {
    visit(value);
    return;
  }
  for (const Json& item : value) visit(item);
}

std::string offers_text(const Json& holder) {
  std::string text;
  for (const std::string_view key : kOfferKeys) {
    std::string offers;
    for_each_item(member_of(holder, key), [&](const Json& offer) { add_line(offers, written_out(offer)); });
    if (!offers.empty() && offers != "[]") add_line(text, tagged(key, offers));
  }
  return text;
}

bool names_media(std::string_view name) {
  return std::ranges::any_of(kMediaWords, [&](auto word) { return name.find(word) != std::string_view::npos; });
}

}  // namespace

bool is_absent(const Json& value) {
  return value.is_null() || (value.is_number_float() && std::isnan(value.get<double>()));
}

std::string_view filled_key(const Json& object, Keys keys) {
  const auto found = std::ranges::find_if(keys, [&](auto key) { return is_filled(member_of(object, key)); });
  return found == keys.end() ? "" : *found;
}

bool is_message(const Json& value) {
  return value.contains("role") || (value.contains("from") && value.contains("value"));
}

Keys preamble_keys() {
  static const auto kKeys = [] {
    std::vector<std::string_view> keys{"history"};
    for (const Keys some : {Keys(kSystemKeys), Keys(kOfferKeys)}) keys.insert(keys.end(), some.begin(), some.end());
    return keys;
  }();
  return kKeys;
}

Conversation::Conversation(const Json& record, std::string_view place) : place_(place) {
  const std::string_view system_key = filled_key(record, kSystemKeys);
  std::string system = system_key.empty() ? "" : content_text(record.at(system_key));
  add_line(system, offers_text(record));
  if (!system.empty()) messages_.push_back({.role = "system", .content = system});
  opens_with_preamble_ = !system.empty();
  for_each_item(member_of(record, "history"), [&](const Json& turn) {
    if (is_message(turn)) {
      add_message(turn);
    } else if (turn.is_array() && turn.size() == 2) {
      add_message({{"role", "user"}, {"content", turn[0]}});
      add_message({{"role", "assistant"}, {"content", turn[1]}});
    } else if (turn != "[]") {
      add_message({{"role", "user"}, {"content", turn}});
    }
  });
  given_ = 0;
}

void Conversation::add(const Json& messages) {
  for_each_item(messages, [&](const Json& message) { add_message(message); });
}

void Conversation::add_message(const Json& message) {
  ++given_;
  std::string text;
  for (const std::string_view key : kReasoningKeys) {
    const std::string thought = content_text(member_of(message, key));
    // Some servers write the same reasoning under two names.
    if (text.find(thought) == std::string::npos) text += tagged("think", thought) + "\n\n";
  }
  had_media_ = had_media_ || !filled_key(message, kAttachmentKeys).empty();
  const Json& role = member_of(message, filled_key(message, kRoleKeys));
  if (const auto key = filled_key(message, kContentKeys); !key.empty()) {
    text += role == "function_call" ? call_text(message.at(key)) : content_text(message.at(key));
  }
  add_line(text, content_text(member_of(message, "refusal")));
  add_line(text, offers_text(message));
  for (const std::string_view key : kCallKeys) {
    for_each_item(member_of(message, key), [&](const Json& call) { add_line(text, call_text(call)); });
  }
  for (const std::string_view key : kResultKeys) {
    for_each_item(member_of(message, key),
                  [&](const Json& result) { add_line(text, tagged("tool_response", written_out(result))); });
  }
  const auto has = [&](std::string_view key) { return message.contains(key); };
  const bool says = !text.empty() || std::ranges::any_of(kContentKeys, has) || std::ranges::any_of(kCallKeys, has);
  if (!role.is_string() || !says) refuse(R"({}: message {} needs a "role" and a "content")", place_, given_);

  Message turn{.role = usual_role(role.get<std::string>()), .content = std::move(text)};
  if (std::exchange(opens_with_preamble_, false) && turn.role == "system") {
    // Templates take one system message, and some data sets repeat it in a column.
    if (!messages_[0].content.starts_with(turn.content)) messages_[0].content.insert(0, turn.content + "\n\n");
    return;
  }
  messages_.push_back(std::move(turn));
}

std::string Conversation::content_text(const Json& content) {
  const auto is_part = [](const Json& item) { return item.is_object() || item.is_string() || item.is_null(); };
  if (content.is_array() && !std::ranges::all_of(content, is_part)) return json_line(content);  // A tool's data.
  std::string text;
  for_each_item(content, [&](const Json& part) { text += part_text(part); });
  return text;
}

std::string Conversation::part_text(const Json& part) {
  if (is_absent(part)) return "";
  if (!part.is_object()) return written_out(part);
  const Json& named = member_of(part, "type");
  const std::string type = named.is_string() ? named.get<std::string>() : "";
  if (type == "thinking" || type == "reasoning") {
    constexpr auto kThoughtKeys = std::to_array<std::string_view>({"thinking", "reasoning", "text", "content"});
    const std::string_view key = filled_key(part, kThoughtKeys);
    return tagged("think", key.empty() ? json_line(part) : content_text(part.at(key))) + "\n\n";
  }
  if (type == "tool_use" || type == "tool_call" || type == "function_call") return call_text(part);
  if (type == "tool_result" && part.contains("content"))
    return tagged("tool_response", content_text(part.at("content")));
  const auto filled = std::ranges::count_if(part, is_filled);
  if (member_of(part, "text").is_string() && (type.ends_with("text") || filled <= (type.empty() ? 1 : 2))) {
    if (!names_media(type)) return part.at("text").get<std::string>();
  }
  const bool is_bare_media =
      type.empty() && part.size() == 1 && part.begin()->is_object() && names_media(part.begin().key());
  if (!names_media(type) && !is_bare_media) return json_line(part);
  had_media_ = true;
  return "";
}

}  // namespace chmc
