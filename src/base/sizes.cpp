#include <array>

#include "base/check.h"
#include "base/typed.h"
#include "chmc/runtime.h"

namespace chmc {

int64_t parse_size(std::string_view text) { return parse_bytes(text, "size"); }

std::string size_text(int64_t bytes) {
  constexpr std::array kUnits{"bytes", "kB", "MB", "GB", "TB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1000 && unit + 1 < kUnits.size(); ++unit) value /= 1000;
  return fmt::format("{:.{}f} {}", value, unit == 0 ? 0 : 2, kUnits[unit]);
}

}  // namespace chmc
