#include <array>
#include <cmath>
#include <regex>

#include "base/check.h"
#include "base/suggest.h"
#include "chmc/runtime.h"

namespace chmc {

int64_t parse_size(std::string_view text) {
  static const std::regex pattern(
      R"(\s*((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e\+?[0-9]{1,2})?)\s*(?:([kmgt])(i)?)?(?:b|bytes?)?\s*)");
  const std::string lower = lower_case(text);
  std::smatch match;
  if (lower.size() > 40 || !std::regex_match(lower, match, pattern)) {
    refuse("'{}' is not a size; write it like 4.2GB, 4.2GiB or 500MB, with a point for decimals", text);
  }
  const size_t power = match[2].matched ? 1 + std::string_view("kmgt").find(match.str(2)) : 0;
  const double bytes = std::round(std::stod(match[1]) * std::pow(match[3].matched ? 1024 : 1000, power));
  if (bytes < 1 || bytes > 1e17) refuse("the size '{}' is out of range", text);
  return static_cast<int64_t>(bytes);
}

std::string size_text(int64_t bytes) {
  constexpr std::array kUnits{"bytes", "kB", "MB", "GB", "TB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1000 && unit + 1 < kUnits.size(); ++unit) value /= 1000;
  return fmt::format("{:.{}f} {}", value, unit == 0 ? 0 : 2, kUnits[unit]);
}

}  // namespace chmc
