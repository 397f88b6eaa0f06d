#include "model/settings.h"

#include <cmath>
#include <utility>

#include "base/check.h"

namespace chmc {

Settings::Settings(Json values, std::string path, Aliases aliases)
    : values_(std::move(values)), path_(std::move(path)), aliases_(std::move(aliases)) {
  if (!values_.is_object()) refuse("config.json must hold an object, not {}", values_.type_name());
}

const Json& Settings::raw(const std::string& key) const {
  static const Json kAbsent;
  const auto found = values_.find(key);
  return found == values_.end() ? kAbsent : *found;
}

std::vector<std::string> Settings::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : values_.items()) keys.push_back(item.key());
  return keys;
}

int64_t Settings::integer(const std::string& key, int64_t least, int64_t most) const {
  const double value = raw(key).is_number() ? raw(key).get<double>() : NAN;
  if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most)) {
    reject(key, fmt::format("a whole number from {} to {}", least, most));
  }
  return static_cast<int64_t>(value);
}

int64_t Settings::count_or(const std::string& key, int64_t fallback, int64_t most) const {
  return has(key) ? integer(key, 1, most) : fallback;
}

double Settings::positive(const std::string& key) const {
  // The maths runs in fp32.
  const double value = raw(key).is_number() ? raw(key).get<double>() : NAN;
  if (!(value >= 1e-30 && value <= 1e30)) reject(key, "a number from 1e-30 to 1e30");
  return value;
}

bool Settings::flag(const std::string& key, bool fallback) const {
  if (!values_.contains(key)) return fallback;
  if (!has(key)) return false;
  if (!raw(key).is_boolean()) reject(key, "true or false");
  return raw(key).get<bool>();
}

std::string Settings::text(const std::string& key) const {
  if (!raw(key).is_string()) reject(key, "a string");
  return raw(key).get<std::string>();
}

Settings Settings::object(const std::string& key) const {
  if (has(key) && !raw(key).is_object()) reject(key, "an object");
  return Settings(has(key) ? raw(key) : Json::object(), path_ + key + ".");
}

Settings Settings::list(const std::string& key, int64_t least) const {
  if (!raw(key).is_array() || std::ssize(raw(key)) < least) {
    reject(key, least > 0 ? fmt::format("a list of {} items", least) : "a list");
  }
  constexpr int64_t kMaxItems = 4096;
  if (std::ssize(raw(key)) > kMaxItems) reject(key, fmt::format("a list of at most {} items", kMaxItems));
  Json items = Json::object();
  for (const auto& item : raw(key).items()) items[item.key()] = item.value();
  return Settings(std::move(items), path_ + key + ".");
}

void Settings::reject(const std::string& key, std::string_view should) const {
  refuse("config.json: {}, but should be {}", quote(key), should);
}

void Settings::unsupported(const std::string& key) const {
  refuse("config.json: {}, which is not supported", quote(key));
}

std::string Settings::quote(const std::string& key) const {
  const auto alias = aliases_.find(key);
  std::string value = has(key) ? raw(key).dump(-1, ' ', true, Json::error_handler_t::replace) : "not set";
  if (value == "null") value = fmt::to_string(raw(key).get<double>());  // not finite
  return fmt::format("{}{} is {:.80}", path_, alias == aliases_.end() ? key : alias->second, value);
}

}  // namespace chmc
