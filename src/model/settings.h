#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace chmc {

/// Typed access to an object of config.json. A missing value, or one of the wrong type or range, is refused by name.
class Settings {
 public:
  using Aliases = std::map<std::string, std::string>;

  /// `path` goes before a key in messages, such as "rope_scaling.". `aliases` has the file's spelling of some keys.
  explicit Settings(Json values, std::string path = "", Aliases aliases = {});

  /// Whether the key is there and not null.
  bool has(const std::string& key) const { return !raw(key).is_null(); }
  /// Null if absent.
  const Json& raw(const std::string& key) const;
  std::vector<std::string> keys() const;

  int64_t integer(const std::string& key, int64_t least, int64_t most) const;
  /// A count from 1 to `most`.
  int64_t count_or(const std::string& key, int64_t fallback, int64_t most) const;
  double positive(const std::string& key) const;
  double positive_or(const std::string& key, double fallback) const { return has(key) ? positive(key) : fallback; }
  /// Null is false, as it is to Python; `fallback` stands for an absent key.
  bool flag(const std::string& key, bool fallback = false) const;
  std::string text(const std::string& key) const;
  /// Empty if absent.
  Settings object(const std::string& key) const;
  /// A list of at least `least` items, with the keys "0", "1", and so on.
  Settings list(const std::string& key, int64_t least = 0) const;

  /// Refuses the key's value, saying what it `should` be.
  [[noreturn]] void reject(const std::string& key, std::string_view should) const;
  /// Refuses the key's value as a setting that is not implemented.
  [[noreturn]] void unsupported(const std::string& key) const;

 private:
  std::string quote(const std::string& key) const;

  Json values_;
  std::string path_;
  Aliases aliases_;
};

}  // namespace chmc
