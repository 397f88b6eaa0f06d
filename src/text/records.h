#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/record_text.h"

namespace chmc {

/// Finds the text in the records of one file. Once a record has had the field, the later ones must.
class TextRecords {
 public:
  /// A file without the `field` is refused if it is `required`, and otherwise read by its layout.
  /// Without `text`, records are only checked to have the field.
  TextRecords(std::string_view field, bool required, RecordText* text);

  /// A record, a list of them, or an object around such a list. `place` names it in messages.
  void add(const Json& value, const std::string& place);
  /// Whether reading on would tell nothing more.
  bool done() const { return text_ == nullptr && !chosen_.empty(); }

  /// The first of the field's names that the record has.
  std::optional<std::string> field_in(const Json& record) const;
  /// Whether a list under `key`, in an object that has had the members `before`, can be added an item at a time.
  bool takes_items_of(const Json& before, std::string_view key) const;
  /// Which of a table's columns add() needs.
  std::vector<std::string> needed_columns(const std::vector<std::string>& names) const;

 private:
  void add_object(const Json& record, const std::string& place);
  void add_field(const Json& record, const std::string& name, const std::string& place);
  [[noreturn]] void refuse_without_text(const Json& record, const std::string& place) const;

  std::string field_;
  std::vector<std::string> names_;
  bool required_;
  RecordText* text_;
  std::string chosen_;      // of the names, by the last record
  std::string layout_key_;  // of the last record that was read by its layout
};

}  // namespace chmc
