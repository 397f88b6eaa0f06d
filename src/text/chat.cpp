#include "text/chat.h"

#include <llama.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <span>

#include "base/check.h"
#include "base/json.h"
#include "text/plain_text.h"
#include "text/tokenizer_files.h"

namespace chmc {
namespace {

using Templates = std::map<std::string, std::string>;

/// As in Python's text files, a CR by itself ends a line too.
std::string template_text(const std::string& contents, const std::string& name) {
  std::string text = plain_text(contents, name);
  std::ranges::replace(text, '\r', '\n');
  return text;
}

Templates templates_in_files(const SideFiles& files) {
  Templates templates;
  for (const auto& [name, contents] : files) {
    const std::filesystem::path path(name);
    if (name == "chat_template.jinja") {
      templates.emplace("default", template_text(contents, name));
    } else if (path.parent_path() == "additional_chat_templates" && path.extension() == ".jinja") {
      templates[path.stem().string()] = template_text(contents, name);
    }
  }
  return templates;
}

Templates templates_in_config(const SideFiles& files, const std::string& name) {
  const Json config = side_json(files, name);
  const auto found = config.find("chat_template");
  if (found == config.end() || found->is_null()) return {};
  if (found->is_string()) return {{"default", found->get<std::string>()}};
  try {
    if (found->is_object()) return found->get<Templates>();
    Templates templates;
    for (const Json& entry : *found) templates[entry.at("name").get<std::string>()] = entry.at("template");
    return templates;
  } catch (const Json::exception&) {
    refuse("{}: chat_template is neither a string nor a list of named templates", name);
  }
}

/// The first of the messages that the template's family would leave out, or else their number.
size_t first_lost_message(const std::string& jinja, const std::vector<Message>& messages) {
  std::vector<Message> marked;
  marked.reserve(messages.size());
  for (const Message& message : messages) {
    marked.push_back({.role = message.role, .content = fmt::format("@{}@", marked.size())});
  }
  const std::string text = apply_chat_template(jinja, marked).value_or("");
  size_t index = 0;
  for (size_t offset = 0; index < marked.size(); ++index) {
    offset = text.find(marked[index].content, offset);
    if (offset == std::string::npos) break;
  }
  return index;
}

}  // namespace

Templates chat_templates(const SideFiles& files) {
  Templates templates = templates_in_files(files);
  // Some multimodal models have a template only in the second, which is their processor's.
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    if (templates.empty()) templates = templates_in_config(files, name);
  }
  return templates;
}

std::optional<std::string> apply_chat_template(const std::string& jinja, const std::vector<Message>& messages) {
  std::vector<llama_chat_message> chat;
  chat.reserve(messages.size());
  for (const Message& message : messages) {
    chat.push_back({.role = message.role.c_str(), .content = message.content.c_str()});
  }
  const auto write = [&](char* buffer, int32_t size) {
    return llama_chat_apply_template(jinja.c_str(), chat.data(), chat.size(), /*add_ass=*/false, buffer, size);
  };
  const int32_t size = write(nullptr, 0);
  if (size < 0) return std::nullopt;
  std::string text(size, '\0');
  write(text.data(), size);
  return text;
}

std::optional<std::string> lay_out_whole_chat(const std::string& jinja, std::vector<Message> messages) {
  for (Message& message : messages) std::erase(message.content, '\0');  // The formatter takes C strings.
  for (size_t lost = 0; (lost = first_lost_message(jinja, messages)) < messages.size();) {
    const std::string role = messages[lost].role;
    if (role == "user") return std::nullopt;
    for (Message& message : std::span(messages).subspan(lost)) {
      if (message.role == role) message.role = "user";
    }
  }
  return apply_chat_template(jinja, messages);
}

std::optional<std::string> chat_opening(const SideFiles& files) {
  const std::string first_words = "FIRST-WORDS";
  auto text = apply_chat_template(chat_templates(files)["default"], {{.role = "user", .content = first_words}});
  if (text) *text = text->substr(0, text->find(first_words));
  return text;
}

}  // namespace chmc
