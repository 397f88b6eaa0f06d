#include "text/chat.h"

#include <llama.h>

#include <cstdint>
#include <filesystem>

#include "base/check.h"
#include "base/json.h"

namespace chmc {
namespace {

using Templates = std::map<std::string, std::string>;

Templates templates_in_files(const SideFiles& files) {
  Templates templates;
  if (const auto main = files.find("chat_template.jinja"); main != files.end()) templates["default"] = main->second;
  for (const auto& [name, contents] : files) {
    const std::filesystem::path path(name);
    if (path.parent_path() == "additional_chat_templates" && path.extension() == ".jinja") {
      templates[path.stem().string()] = contents;
    }
  }
  return templates;
}

Templates templates_in_config(const Json& config) {
  const auto found = config.find("chat_template");
  if (found == config.end() || found->is_null()) return {};
  if (found->is_string()) return {{"default", found->get<std::string>()}};
  try {
    if (found->is_object()) return found->get<Templates>();
    Templates templates;
    for (const Json& entry : *found) templates[entry.at("name").get<std::string>()] = entry.at("template");
    return templates;
  } catch (const Json::exception&) {
    refuse("tokenizer_config.json: chat_template is neither a string nor a list of named templates");
  }
}

}  // namespace

Templates chat_templates(const SideFiles& files) {
  Templates templates = templates_in_files(files);
  const auto config = files.find("tokenizer_config.json");
  if (!templates.empty() || config == files.end()) return templates;
  return templates_in_config(parse_json(config->second, config->first));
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

std::optional<std::string> format_chat(const SideFiles& files, const std::vector<Message>& messages) {
  const Templates templates = chat_templates(files);
  const auto main = templates.find("default");
  return main == templates.end() ? std::nullopt : apply_chat_template(main->second, messages);
}

std::optional<std::string> chat_opening(const SideFiles& files) {
  const std::string first_words = "FIRST-WORDS";
  auto text = format_chat(files, {{.role = "user", .content = first_words}});
  if (text) *text = text->substr(0, text->find(first_words));
  return text;
}

}  // namespace chmc
