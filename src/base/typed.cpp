#include "base/typed.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <regex>

#include "base/check.h"
#include "base/files.h"
#include "base/suggest.h"

namespace chmc {
namespace {

constexpr size_t kLongestNumber = 100;
constexpr auto kBlanks =
    std::to_array<std::string_view>({" ", "\t", "\r", "\n", "\u00a0", "\u200b", "\u202f", "\ufeff"});
constexpr auto kLongDashes =
    std::to_array<std::string_view>({"\u2010", "\u2011", "\u2012", "\u2013", "\u2014", "\u2212"});

std::string_view without_blanks(std::string_view text, std::string_view what) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  if (text.empty()) refuse("{} has an empty value; is a shell variable unset?", what);
  return text;
}

[[noreturn]] void refuse_typed(std::string_view what, std::string_view wanted, std::string_view text) {
  refuse("{} takes {}, not {:?}", what, wanted, text.substr(0, kLongestNumber));
}

/// A number as it was spelt, and what follows it.
struct Decimal {
  bool negative = false;
  std::string whole;     // the digits before the point
  std::string fraction;  // and after it
  std::string exponent;
  std::string unit;  // in lower case

  /// False if the text does not open with a number.
  bool read(std::string_view text) {
    static const std::regex kPattern(
        R"(([-+]?)([0-9]{1,3}(?:_[0-9]{3})+|[0-9]*)(?:\.([0-9]*))?(?:e\+?(-?[0-9]{1,4}))? *([a-z]*))");
    if (text.size() > kLongestNumber) return false;
    std::string plain = lower_case(text);
    const auto replace = [&](std::string_view from, const char* to) {
      for (size_t at = plain.find(from); at != std::string::npos; at = plain.find(from))
        plain.replace(at, from.size(), to);
    };
    for (const std::string_view dash : kLongDashes) replace(dash, "-");
    replace("\u00a0", " ");
    replace("\u202f", " ");
    std::smatch match;
    if (!std::regex_match(plain, match, kPattern)) return false;
    *this = {match[1] == "-", match[2], match[3], match[4], match[5]};
    std::erase(whole, '_');
    return !whole.empty() || !fraction.empty();
  }

  /// NaN if no double is near it.
  double value() const {
    const std::string text = fmt::format("0{}.{}0e{}", whole, fraction, exponent.empty() ? "0" : exponent);
    double size = std::numeric_limits<double>::quiet_NaN();
    std::from_chars(text.data(), text.data() + text.size(), size);
    return negative && size != 0 ? -size : size;
  }
};

Decimal decimal_of(std::string_view text, std::string_view what, std::string_view wanted) {
  text = without_blanks(text, what);
  if (text.find(',') != std::string_view::npos) refuse_typed(what, "a point for decimals, and no commas", text);
  Decimal decimal;
  if (!decimal.read(text)) refuse_typed(what, wanted, text);
  if (decimal.unit == "k" || decimal.unit == "m") refuse_typed(what, "all the digits, as k may be 1000 or 1024", text);
  if (!decimal.unit.empty()) refuse_typed(what, wanted, text);
  return decimal;
}

/// Digit by digit, because a double would round a large seed.
template <typename Whole>
Whole whole_of(std::string_view text, std::string_view what, std::string_view wanted) {
  const Decimal decimal = decimal_of(text, what, wanted);
  if (decimal.fraction.size() == 3 && decimal.exponent.empty()) {
    refuse_typed(what, "a whole number, without a point between thousands", text);
  }
  std::string digits = "0" + decimal.whole + decimal.fraction;
  int64_t shift = (decimal.exponent.empty() ? 0 : std::stoi(decimal.exponent)) - std::ssize(decimal.fraction);
  for (; shift < 0 && digits.size() > 1 && digits.back() == '0'; ++shift) digits.pop_back();
  if (digits == "0") return 0;
  if (shift < 0 || (decimal.negative && std::is_unsigned_v<Whole>)) refuse_typed(what, wanted, text);
  digits = (decimal.negative ? "-" : "") + digits + std::string(shift, '0');
  Whole value = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) {
    refuse_typed(what, "a number of fewer digits", text);
  }
  return value;
}

}  // namespace

double parse_number(std::string_view text, std::string_view what) {
  const double value = decimal_of(text, what, "a decimal number").value();
  if (!std::isfinite(value)) refuse_typed(what, "a number between 1e-308 and 1e308 in size", text);
  return value;
}

int64_t parse_whole_number(std::string_view text, std::string_view what) {
  return whole_of<int64_t>(text, what, "a whole number");
}

uint64_t parse_unsigned(std::string_view text, std::string_view what) {
  return whole_of<uint64_t>(text, what, "a whole number from 0 up");
}

int64_t parse_bytes(std::string_view text, std::string_view what) {
  static const std::regex kUnit("(?:([kmgt])(i)?)?(?:b|bytes?)?");
  text = without_blanks(text, what);
  Decimal decimal;
  std::smatch unit;
  const bool is_size = decimal.read(text) && !decimal.negative && std::regex_match(decimal.unit, unit, kUnit);
  const double number = decimal.value();
  // A fraction of a byte is a forgotten unit.
  if (!is_size || (!unit[1].matched && number != std::floor(number))) {
    refuse("{}: {:?} is not a size; write it like 4.2GB, 4.2GiB or 500MB, with a point for decimals", what,
           text.substr(0, kLongestNumber));
  }
  const size_t power = unit[1].matched ? 1 + std::string_view("kmgt").find(unit.str(1)) : 0;
  const double bytes = std::round(number * std::pow(unit[2].matched ? 1024 : 1000, power));
  if (!(bytes >= 1 && bytes <= 1e17)) refuse("{}: the size {:?} is out of range", what, text);
  return static_cast<int64_t>(bytes);
}

bool parse_switch(std::string_view text, std::string_view what) {
  const std::string word = lower_case(without_blanks(text, what));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  refuse_typed(what, "true or false", text);
}

std::string parse_name(std::string_view text, std::string_view what) {
  text = without_blanks(text, what);
  if ((text.starts_with('-') && text != "-") || opens_with_long_dash(text)) {
    refuse("{} has no value: {:?} looks like an option", what, text);
  }
  if (text.find_first_of("\r\n") != std::string_view::npos) refuse_typed(what, "one line", text);
  return std::string(text);
}

std::string parse_path(std::string_view text, std::string_view what) {
  const auto is_there = [](const fs::path& path) {
    std::error_code ignored;
    return fs::exists(path, ignored);
  };
  std::string path = parse_name(text, what);
  if (path != text && is_there(text)) return std::string(text);  // Its spaces are part of its name.
  const std::string first = path.substr(0, path.find('/'));
  if (first == "~" || ((first.starts_with('~') || first.starts_with('$')) && !is_there(first))) {
    refuse("{}: the shell did not expand the {} in {:?}; write the full path, or ./ first if that is its name", what,
           first, path);
  }
  if (first.ends_with(':') && path.starts_with(first + "//")) {
    refuse("{} takes a path on this machine, and {:?} is a URL; a model on the hub is named org/name", what, path);
  }
  return path;
}

bool opens_with_long_dash(std::string_view text) {
  return std::ranges::any_of(kLongDashes, [&](std::string_view dash) { return text.starts_with(dash); });
}

}  // namespace chmc
