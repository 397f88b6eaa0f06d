#include "text/records.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <span>

#include "base/check.h"
#include "text/conversation.h"
#include "text/fields.h"
#include "text/layouts.h"

namespace chmc {
namespace {

constexpr size_t kMaxFieldsShown = 20;

/// The list of records that an object is wrapped around, if it is.
const Json* wrapped_records(const Json& object) {
  for (const auto& item : object.items()) {
    const Json& list = item.value();
    if (!is_wrapper_key(item.key()) || !list.is_array()) continue;
    if (list.empty() || list[0].is_string() || list[0].is_object() || list[0].is_null() || is_chat(list[0]))
      return &list;
  }
  return nullptr;
}

}  // namespace

TextRecords::TextRecords(std::string_view field, bool required, RecordText* text)
    : field_(field), names_(field_names(field)), required_(required && !field.empty()), text_(text) {}

std::optional<std::string> TextRecords::field_in(const Json& record) const {
  for (const std::string& name : names_) {
    if (visit_field(record, name, [](const Json& /*holder*/, const Json& /*found*/) {})) return name;
  }
  return std::nullopt;
}

void TextRecords::add(const Json& value, const std::string& place) {
  if (value.is_object()) {
    add_object(value, place);
  } else if (value.is_array() && !(is_chat(value) && !field_in(value))) {
    for (size_t i = 0; i < value.size() && !done(); ++i) {
      add(value[i], value.size() > 1 ? fmt::format("{}, record {}", place, i + 1) : place);
    }
  } else if (required_ && chosen_.empty() && !is_absent(value)) {
    refuse("{} has no field {:?}, being {}; leave out --field", place, field_,
           value.is_array() ? "a chat" : "a bare value");
  } else if (text_ != nullptr) {
    text_->write_value({}, value, value.is_array() ? "" : "text", place);
  }
}

void TextRecords::add_object(const Json& record, const std::string& place) {
  if (const auto name = field_in(record)) {
    add_field(record, *name, place);
    return;
  }
  const bool needs_field = required_ || !chosen_.empty();
  const std::optional<RecordLayout> layout = layout_of(record);
  const bool is_vacant = !layout || (layout->body.empty() && layout->prompt.empty());
  if (const Json* list = is_vacant || needs_field ? wrapped_records(record) : nullptr;
      list != nullptr && (!layout || (needs_field && field_in(*list)))) {
    add(*list, place);
    return;
  }
  if (needs_field || (!layout && !is_message(record))) refuse_without_text(record, place);
  if (!is_vacant) layout_key_ = layout->body.empty() ? layout->prompt : layout->body;
  if (layout) text_->write_record(record, *layout, place);
  if (!layout) text_->write_value({}, record, "", place);
}

void TextRecords::add_field(const Json& record, const std::string& name, const std::string& place) {
  chosen_ = name;
  if (text_ == nullptr) return;
  visit_field(record, name, [&](const Json& holder, const Json& found) {
    const Json& first = found.is_array() && !found.empty() ? found[0] : found;
    const bool is_readable =
        first.is_object() ? is_message(first) || layout_of(first) : !first.is_number() || is_absent(first);
    if (!is_readable) refuse_without_text(record, place);
    text_->write_value(holder, found, name, place);
  });
}

void TextRecords::refuse_without_text(const Json& record, const std::string& place) const {
  const bool by_field = required_ || !chosen_.empty();
  const std::string fault = !by_field          ? R"(has no field "text" or "messages")"
                            : field_in(record) ? fmt::format("has no text in the field {:?}", chosen_)
                                               : fmt::format("has no field {:?}", field_);
  std::vector<std::string> choices = text_fields(record);
  if (choices.empty()) refuse("{} {}, and no other holds text", place, fault);
  // The advice must keep the names that serve other records and files.
  const bool field_serves = !field_.empty() && (!required_ || !chosen_.empty()) && !field_in(record);
  for (std::string& choice : choices) {
    if (!layout_key_.empty()) choice = fmt::format("{},{}", layout_key_, choice);
    if (field_serves) choice = fmt::format("{},{}", field_, choice);
  }
  refuse("{} {}; choose with --field from {:?}{}", place, fault,
         fmt::join(std::span(choices).first(std::min(choices.size(), kMaxFieldsShown)), ", "),
         choices.size() > kMaxFieldsShown ? ", ..." : "");
}

bool TextRecords::takes_items_of(const Json& before, std::string_view key) const {
  if (std::ranges::any_of(names_, [&](const std::string& name) { return starts_at(name, key); })) return true;
  if (field_in(before)) return false;
  if (required_ || !chosen_.empty()) return is_wrapper_key(key);
  return key == "text" || (is_wrapper_key(key) && !layout_of(before));
}

std::vector<std::string> TextRecords::needed_columns(const std::vector<std::string>& names) const {
  const auto is_named = [&](const std::string& column) {
    return std::ranges::any_of(names_, [&](const std::string& name) { return starts_at(name, column); });
  };
  const bool by_field = std::ranges::any_of(names, is_named);
  Json row = Json::object();
  for (const std::string& name : names) row[name] = name;
  if (!by_field && (required_ || !layout_of(row))) return names;  // The refusal says which of them hold text.
  std::vector<std::string> needed;
  std::ranges::copy_if(names, std::back_inserter(needed), [&](const std::string& name) {
    return by_field ? is_named(name) || std::ranges::count(preamble_keys(), name) > 0 : is_layout_key(name);
  });
  return needed;
}

}  // namespace chmc
