#include "format/file_limits.h"

#include "base/check.h"
#include "base/files.h"
#include "format/gguf_carried_keys.h"

namespace chmc {

Json parse_config(std::string_view text, std::string_view origin) {
  constexpr int64_t kMaxConfigValues = int64_t{1} << 20;
  if (std::ssize(text) > kMaxConfigBytes)
    refuse("{} has {} bytes; the limit is {}", origin, text.size(), kMaxConfigBytes);
  return parse_json(text, origin, kMaxConfigValues);
}

bool is_settings_file(std::string_view name) {
  return name == "tokenizer_config.json" || name == "special_tokens_map.json" || name == "generation_config.json" ||
         name == "chat_template.json" || name == kCarriedKeysFile;
}

void SideFileBudget::add(std::string_view name, int64_t bytes) {
  constexpr int64_t kMaxSideFiles = 1024;
  constexpr int64_t kMaxSettingsBytes = int64_t{64} << 20;
  const int64_t limit = is_settings_file(name) || name.ends_with(".jinja") ? kMaxSettingsBytes : kMaxSmallFileBytes;
  if (bytes > limit) refuse("{:.200} has {} bytes; the limit is {}", name, bytes, limit);
  if (++files_ > kMaxSideFiles) refuse("the model has more than {} side files", kMaxSideFiles);
  bytes_ += bytes;
  if (bytes_ > kMaxSideFilesBytes) refuse("the model's side files have more than {} bytes", kMaxSideFilesBytes);
}

}  // namespace chmc
