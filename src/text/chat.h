#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "text/side_files.h"

namespace chmc {

struct Message {
  std::string role;
  std::string content;
};

/// A model's Jinja chat templates by name ("default" is the main one), found as transformers finds them.
std::map<std::string, std::string> chat_templates(const SideFiles& files);

/// The messages as a Jinja template's family lays them out. Nothing if the family is not known.
std::optional<std::string> apply_chat_template(const std::string& jinja, const std::vector<Message>& messages);

/// The same with no message lost: one in a role that the family has no place for becomes the user's.
std::optional<std::string> lay_out_whole_chat(const std::string& jinja, std::vector<Message> messages);

/// The text of a conversation up to where the user's first words go, without a leading BOS.
/// Nothing if the model has no template, or one of a family that is not known.
std::optional<std::string> chat_opening(const SideFiles& files);

}  // namespace chmc
