#include "text/record_text.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "base/check.h"
#include "text/chat.h"
#include "text/unicode.h"

namespace chmc {
namespace {

std::string string_at(const Json& record, std::string_view key) {
  const auto found = record.find(key);
  return key.empty() || found == record.end() || !found->is_string() ? "" : found->get<std::string>();
}

/// Tables often keep a chat as JSON in a string, because its messages differ in their keys. Null for other text.
Json chat_in_string(std::string_view text) {
  const size_t brace = text.find_first_not_of(kBlank, 1);
  if (!text.starts_with('[') || brace == std::string_view::npos || text[brace] != '{' || !text.ends_with(']'))
    return {};
  try {
    Json chat = parse_json(text, "a chat");
    return is_chat(chat) ? std::move(chat) : Json();
  } catch (const InputError&) {
    return {};
  }
}

/// The record's answer as messages.
Json reply_of(const Json& record, std::string_view key) {
  if (filled_key(record, {&key, 1}).empty()) return {};
  if (!record.at(key).is_string()) return record.at(key);
  return {{"role", "assistant"},
          {"content", record.at(key)},
          {"reasoning", string_at(record, filled_key(record, kReasoningKeys))}};
}

bool awaits_reply(const Conversation& chat) {
  return !chat.messages().empty() && chat.messages().back().role == "user";
}

}  // namespace

void RecordText::write_record(const Json& record, const RecordLayout& layout, std::string_view place) {
  if (!layout.prompt.empty()) write_pair(record, layout, place);
  if (layout.body.empty()) return;
  const Json& body = record.at(layout.body);
  if (!is_chat(body)) {
    write_value(record, body, layout.body, place);
    return;
  }
  Conversation chat(record, place);
  chat.add(body);
  if (!layout.answer.empty() && awaits_reply(chat)) chat.add(reply_of(record, layout.answer));
  write_chat(chat, body, layout.body, place);
}

void RecordText::write_value(const Json& holder, const Json& value, std::string_view field, std::string_view place) {
  if (value.is_string()) {
    const Json chat = field == "text" ? Json() : chat_in_string(value.get<std::string_view>());
    if (chat.is_null()) write(value.get<std::string_view>(), place);
    if (!chat.is_null()) write_value(holder, chat, "", place);
  } else if (is_chat(value) || is_message(value)) {
    Conversation chat(holder, place);
    chat.add(value);
    write_chat(chat, value, field, place);
  } else if (value.is_array()) {
    for (const Json& item : value) write_value(holder, item, field, place);
  } else if (const auto layout = value.is_object() ? layout_of(value) : std::nullopt) {
    write_record(value, *layout, place);
  } else if (!is_absent(value)) {
    refuse("{}{}: expected text or messages with a role and a content, found a JSON {}", place,
           field.empty() ? "" : fmt::format(", field {:?}", field), value.type_name());
  }
}

void RecordText::write_pair(const Json& record, const RecordLayout& layout, std::string_view place) {
  const Json& prompt = record.at(layout.prompt);
  const Json& answer = record.at(layout.answer);
  std::string question = string_at(record, layout.prompt);
  if (const std::string context = string_at(record, layout.context); !context.empty()) question += "\n\n" + context;
  Conversation chat(record, place);
  if (layout.answer == "completion" && !prompt.is_structured() && !answer.is_structured() && chat.messages().empty()) {
    write(question + string_at(record, layout.answer), place);  // Trainers join these two as they are.
    return;
  }
  // In preference data, the chosen chat often starts from the prompt again.
  const bool repeats_prompt =
      is_chat(answer) && answer.size() > 1 &&
      (prompt.is_array() ? !prompt.empty() && answer[0] == prompt[0] : string_at(answer[0], "role") != "assistant");
  if (!repeats_prompt) chat.add(prompt.is_structured() ? prompt : Json{{"role", "user"}, {"content", question}});
  chat.add(reply_of(record, layout.answer));
  std::optional<std::string> text = in_template(chat, place);
  if (!text) {
    text.emplace();
    for (const Message& message : chat.messages()) *text += (text->empty() ? "" : "\n\n") + message.content;
  }
  write(*text, place);
}

void RecordText::write_chat(const Conversation& chat, const Json& given, std::string_view field,
                            std::string_view place) {
  if (const auto text = in_template(chat, place)) {
    write(*text, place);
    return;
  }
  const std::string_view key = filled_key(given.is_array() ? given.back() : given, kContentKeys);
  // A list of messages that is not under a key has no path to its contents.
  const std::string advice =
      field.empty() || key.empty()
          ? "give it as text"
          : fmt::format("give it as text, or take the bare contents with --field {}.{}", field, key);
  refuse("{} is a chat, and {}; {}", place,
         template_->empty() ? "the model has no chat template" : "the model's chat template is of no known family",
         advice);
}

std::optional<std::string> RecordText::in_template(const Conversation& chat, std::string_view place) {
  if (!template_) template_ = chat_templates(model_files_)["default"];
  auto text = template_->empty() ? std::nullopt : lay_out_whole_chat(*template_, chat.messages());
  if (text && !std::exchange(warned_of_template_, true)) {
    spdlog::warn(
        "chats get the turn markers of the template's family, but no default system prompt: its Jinja is not run");
  }
  if (chat.had_media() && !std::exchange(warned_of_media_, true)) {
    spdlog::warn("{} has a picture, a sound or a file; only the text of chats is taken", place);
  }
  return text;
}

void RecordText::write(std::string_view text, std::string_view place) {
  if (find_invalid_utf8(text)) refuse("{} is not valid UTF-8", place);
  sink_(text);
}

}  // namespace chmc
