#pragma once

#include <string>
#include <string_view>

namespace chmc {

/// `text` such that HTML and SVG show it as it is, within an element or a quoted attribute.
inline std::string escaped(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  std::string result;
  for (const char character : text) {
    if (kSpecial.find(character) == std::string_view::npos) {
      result += character;
    } else {
      result += "&#" + std::to_string(int{character}) + ";";
    }
  }
  return result;
}

}  // namespace chmc
