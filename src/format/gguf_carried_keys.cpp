#include "format/gguf_carried_keys.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "format/gguf_names.h"
#include "text/tokenizer_files.h"

namespace chmc {
namespace {

bool is_carried_name(std::string_view key) {
  // These describe one file's weights, or are rebuilt from the side files.
  constexpr auto kOwnPrefixes = std::to_array<std::string_view>(
      {"general.architecture", "general.type", "general.file_type", "general.quantization_version", "general.alignment",
       "split.", "quantize.", "chmc.", "tokenizer.chat_template", "tokenizer.huggingface.", "tokenizer.ggml.model",
       "tokenizer.ggml.tokens", "tokenizer.ggml.merges", "tokenizer.ggml.precompiled_charsmap"});
  return !key.empty() && !is_gguf_family(key.substr(0, key.find('.'))) &&
         std::ranges::none_of(kOwnPrefixes, [&](std::string_view prefix) { return key.starts_with(prefix); });
}

bool fits_gguf(const Json& value) {
  const auto is_scalar = [](const Json& item) { return item.is_string() || item.is_boolean() || item.is_number(); };
  if (!value.is_array()) return is_scalar(value);
  return std::ranges::all_of(value, [&](const Json& item) {
    return is_scalar(item) && std::string_view(item.type_name()) == value.front().type_name();
  });
}

Json only_carried(const Json& keys) {
  Json carried = Json::object();
  for (const auto& [key, value] : keys.items()) {
    if (is_carried_name(key) && key.find('\0') == std::string::npos && fits_gguf(value)) carried[key] = value;
  }
  return carried;
}

}  // namespace

void carry_keys(const Json& keys, SideFiles& files) {
  Json carried = only_carried(keys);
  if (!carried.empty()) files[kCarriedKeysFile] = python_json(std::move(carried));
}

// The file may come from someone else's .chmc file.
Json carried_keys(const SideFiles& files) { return only_carried(side_json(files, kCarriedKeysFile)); }

}  // namespace chmc
