#include "text/fields.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "text/conversation.h"
#include "text/unicode.h"

namespace chmc {
namespace {

struct FieldSurvey {
  std::set<std::string> with_words;
  std::set<std::string> vacant;

  void look_at(const Json& value, const std::string& path) {
    if (is_chat(value)) {
      with_words.insert(path);
    } else if (value.is_string() || value.is_null()) {
      const std::string_view text = value.is_null() ? "" : value.get<std::string_view>();
      if (find_invalid_utf8(text)) return;
      (text.find_first_not_of(kBlank) == std::string_view::npos ? vacant : with_words).insert(path);
    } else if (value.is_array()) {
      for (const Json& item : value) look_at(item, path);
    } else if (value.is_object()) {
      for (const auto& item : value.items()) look_at(item.value(), path.empty() ? item.key() : path + "." + item.key());
    }
  }
};

}  // namespace

std::vector<std::string> field_names(std::string_view field) {
  std::vector<std::string> names;
  if (field.find(',') != std::string_view::npos) names.emplace_back(field);
  for (const auto part : std::views::split(field, ',')) {
    if (!part.empty()) names.emplace_back(part.begin(), part.end());
  }
  return names;
}

bool starts_at(std::string_view path, std::string_view key) {
  return path.starts_with(key) && (path.size() == key.size() || path[key.size()] == '.');
}

bool visit_field(const Json& value, std::string_view path,
                 const std::function<void(const Json& holder, const Json& found)>& visit) {
  if (value.contains(path)) {
    visit(value, value.at(path));
    return true;
  }
  bool found = false;
  if (value.is_array()) {
    for (const Json& item : value) found = visit_field(item, path, visit) || found;
    return found;
  }
  for (size_t dot = path.find('.'); dot != std::string_view::npos && !found; dot = path.find('.', dot + 1)) {
    const auto inner = value.find(path.substr(0, dot));
    if (inner == value.end()) continue;
    // A null or an empty list on the way says nothing against the path.
    found = is_absent(*inner) || inner->empty() || visit_field(*inner, path.substr(dot + 1), visit);
  }
  return found;
}

std::vector<std::string> text_fields(const Json& record) {
  FieldSurvey survey;
  survey.look_at(record, "");
  std::set<std::string>& paths = survey.with_words.empty() ? survey.vacant : survey.with_words;
  paths.erase("");
  return {paths.begin(), paths.end()};
}

}  // namespace chmc
