#include "base/suggest.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "base/check.h"

namespace chmc {
namespace {

std::string without_separators(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, [](char letter) { return letter == '_' || letter == '-'; });
  return letters;
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return lower;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

void refuse_unknown(std::string_view kind, std::string_view name, const std::vector<std::string>& known) {
  const std::string_view shown = name.substr(0, 100);
  const auto nearest = std::ranges::min_element(known, {}, [&](const std::string& other) {
    return edit_distance(without_separators(shown), without_separators(other));
  });
  if (nearest == known.end()) refuse("unknown {} '{}'", kind, shown);
  const std::string typed = without_separators(shown);
  const std::string meant = without_separators(*nearest);
  if (2 * edit_distance(typed, meant) > std::max(typed.size(), meant.size()) && !meant.starts_with(typed)) {
    refuse("unknown {} '{}' (known: {})", kind, shown, fmt::join(known, ", "));
  }
  refuse("unknown {} '{}'; did you mean '{}'? (known: {})", kind, shown, *nearest, fmt::join(known, ", "));
}

}  // namespace chmc
