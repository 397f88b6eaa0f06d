#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/conversation.h"
#include "text/layouts.h"
#include "text/side_files.h"

namespace chmc {

using DocumentSink = std::function<void(std::string_view)>;

/// Writes records out as the documents that a model reads. `place` names a record in messages.
class RecordText {
 public:
  RecordText(const SideFiles& model_files, DocumentSink sink) : model_files_(model_files), sink_(std::move(sink)) {}

  void write_record(const Json& record, const RecordLayout& layout, std::string_view place);
  /// The value of a field of `holder`: a text, a chat, a record in a known layout, or a list of those.
  void write_value(const Json& holder, const Json& value, std::string_view field, std::string_view place);

 private:
  void write_pair(const Json& record, const RecordLayout& layout, std::string_view place);
  void write_chat(const Conversation& chat, const Json& given, std::string_view field, std::string_view place);
  std::optional<std::string> in_template(const Conversation& chat, std::string_view place);
  void write(std::string_view text, std::string_view place);

  const SideFiles& model_files_;
  DocumentSink sink_;
  std::optional<std::string> template_;
  bool warned_of_template_ = false;
  bool warned_of_media_ = false;
};

}  // namespace chmc
