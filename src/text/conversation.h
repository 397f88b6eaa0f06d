#pragma once
// Chats as data sets and APIs write them, turned into roles and plain contents.

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/chat.h"

namespace chmc {

using Keys = std::span<const std::string_view>;

constexpr auto kContentKeys = std::to_array<std::string_view>({"content", "value", "text", "parts"});
constexpr auto kReasoningKeys =
    std::to_array<std::string_view>({"reasoning_content", "reasoning", "thinking", "tool_plan"});

/// Null, or the NaN that pandas writes for it.
bool is_absent(const Json& value);
/// The first of these keys under which an object has a value that is neither absent nor empty; "" if none.
std::string_view filled_key(const Json& object, Keys keys);

bool is_message(const Json& value);
inline bool is_chat(const Json& value) { return value.is_array() && !value.empty() && is_message(value[0]); }

/// What a record says beside its turns: a system prompt, tools, documents and earlier turns.
Keys preamble_keys();

/// Gathers the turns of one chat. Reasoning, tools, their calls and their results become text in the contents.
class Conversation {
 public:
  /// Starts with the record's preamble. `place` names it in refusals.
  Conversation(const Json& record, std::string_view place);

  /// A message, or a list of them.
  void add(const Json& messages);

  const std::vector<Message>& messages() const { return messages_; }
  /// Whether a part was a picture, a sound or a file, which has no text.
  bool had_media() const { return had_media_; }

 private:
  void add_message(const Json& message);
  std::string content_text(const Json& content);
  std::string part_text(const Json& part);

  std::string_view place_;
  std::vector<Message> messages_;
  int given_ = 0;
  bool opens_with_preamble_ = false;
  bool had_media_ = false;
};

}  // namespace chmc
