#include "format/source_card.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <string>
#include <vector>

#include "hub/hub.h"

namespace chmc {
namespace {

using CardFields = std::map<std::string, std::vector<std::string>, std::less<>>;

std::string_view without_ends(std::string_view text, std::string_view letters) {
  text.remove_prefix(std::min(text.find_first_not_of(letters), text.size()));
  return text.substr(0, text.find_last_not_of(letters) + 1);
}

void add_card_value(std::string_view text, std::vector<std::string>& values) {
  text = without_ends(text, " \t\"'");
  // The others open a longer text, an anchor or a mapping.
  if (!text.empty() && text != "null" && text.find_first_of("|>&*{") != 0) values.emplace_back(text);
}

/// The top-level fields that are one line of text or a list of such lines, which is all that the hub's own fields need.
CardFields card_fields(std::string_view readme) {
  CardFields fields;
  std::vector<std::string>* open_list = nullptr;
  bool opened = false;
  for (const auto piece : std::views::split(readme, '\n')) {
    const std::string_view whole(piece.begin(), piece.end());
    const std::string_view line = without_ends(whole.substr(0, whole.find(" #")), " \t\r");
    if (opened == (line == "---")) return fields;
    opened = true;
    if (line.empty() || line.starts_with('#')) continue;
    if (open_list != nullptr && line.starts_with("- ")) {
      add_card_value(line.substr(2), *open_list);
      continue;
    }
    open_list = nullptr;
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos || line.front() != whole.front()) continue;
    std::vector<std::string>& values = fields[std::string(line.substr(0, colon))];
    const std::string_view value = without_ends(line.substr(colon + 1), " \t");
    if (value.empty()) open_list = &values;
    if (!value.starts_with('[')) {
      add_card_value(value, values);
      continue;
    }
    for (const auto item : std::views::split(without_ends(value, "[]"), ',')) {
      add_card_value({item.begin(), item.end()}, values);
    }
  }
  return {};
}

}  // namespace

Json card_keys(std::string_view readme) {
  CardFields fields = card_fields(readme);
  Json keys = Json::object();
  // The card of our own folder describes only how that was quantized.
  if (std::ranges::count(fields["tags"], "chmc") > 0) return keys;
  for (const auto& [field, key] : {std::pair("license", "general.license"),
                                   {"license_name", "general.license.name"},
                                   {"license_link", "general.license.link"}}) {
    if (!fields[field].empty()) keys[key] = fmt::to_string(fmt::join(fields[field], ","));
  }
  for (const auto& [field, key] :
       {std::pair("tags", "general.tags"), {"pipeline_tag", "general.tags"}, {"language", "general.languages"}}) {
    for (const std::string& value : fields[field]) keys[key].push_back(value);
  }
  int bases = 0;
  for (const std::string& id : fields["base_model"] | std::views::filter(is_hub_id)) {
    const std::string prefix = fmt::format("general.base_model.{}.", bases);
    keys[prefix + "organization"] = id.substr(0, id.find('/'));
    keys[prefix + "name"] = id.substr(id.find('/') + 1);
    keys[prefix + "repo_url"] = "https://huggingface.co/" + id;
    keys["general.base_model.count"] = ++bases;
  }
  return keys;
}

}  // namespace chmc
