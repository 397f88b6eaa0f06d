#include "text/normalizer.h"

#include <utf8proc.h>

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "base/check.h"
#include "text/description.h"

namespace chmc {
namespace {

using Rewrite = std::function<std::string(std::string_view)>;

constexpr size_t kMaxInsertedBytes = 64;
constexpr size_t kMaxGrowth = 32;  // NFKD, the worst of the real steps, makes one character 11 times as long.

std::string unicode_form(std::string_view text, int options) {
  uint8_t* bytes = nullptr;
  const auto length = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &bytes,
                                   static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE));
  const std::unique_ptr<uint8_t, decltype(&std::free)> owner(bytes, std::free);
  if (length < 0) fail("cannot normalize the text: {}", utf8proc_errmsg(length));
  return {bytes, bytes + length};
}

Rewrite replace_step(const Json& component) {
  return [pattern = pattern_setting(component),
          content = text_setting(component, "content", kMaxInsertedBytes)](std::string_view text) {
    std::string replaced;
    pattern.cover(text, [&](std::string_view span, bool matched) { replaced += matched ? content : span; });
    return replaced;
  };
}

Rewrite read_step(const Json& component) {
  const auto type = component.at("type").get<std::string>();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const int options =
        (type.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (type[2] == 'K' ? UTF8PROC_COMPAT : 0);
    return [options](std::string_view text) { return unicode_form(text, options); };
  }
  if (type == "Prepend") {
    return [prefix = text_setting(component, "prepend", kMaxInsertedBytes)](std::string_view text) {
      return prefix + std::string(text);
    };
  }
  if (type == "Replace") return replace_step(component);
  refuse("tokenizer.json: the normalizer {:?} is not supported", type);
}

}  // namespace

Normalizer::Normalizer(const Json& description) {
  for (const Json* component : components(description, "normalizer", "normalizers")) {
    steps_.push_back(read_step(*component));
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string normal(text);
  for (const Rewrite& step : steps_) {
    if (normal.empty()) break;
    normal = step(normal);
    if (normal.size() > kMaxGrowth * (text.size() + kMaxInsertedBytes)) {
      refuse("tokenizer.json: the normalizer makes the text more than {} times as long", kMaxGrowth);
    }
  }
  return normal;
}

}  // namespace chmc
