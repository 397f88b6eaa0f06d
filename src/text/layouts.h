#pragma once
// Where the text is in a record that no --field speaks for.

#include <optional>
#include <string_view>

#include "base/json.h"
#include "text/conversation.h"

namespace chmc {

/// The keys that hold a record's text. All are empty if it has only nulls there.
struct RecordLayout {
  std::string_view body;     ///< A text or a chat, whole.
  std::string_view prompt;   ///< Or else a question,
  std::string_view context;  ///< what it is about,
  std::string_view answer;   ///< and the reply, which may also close a chat in `body`.
};

std::optional<RecordLayout> layout_of(const Json& record);

/// Whether some layout reads this key.
bool is_layout_key(std::string_view key);

/// Whether this is a key under which files keep their list of records, as in {"data": [...]}.
bool is_wrapper_key(std::string_view key);

}  // namespace chmc
