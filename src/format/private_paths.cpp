#include "format/private_paths.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/check.h"
#include "format/file_limits.h"
#include "text/tokenizer_files.h"

namespace chmc {
namespace {

constexpr std::string_view kPathBorders = " \t\r\n\"'`=,;()[]";

/// One slash is not enough, since "/no_think" is no path.
bool starts_with_path(std::string_view text) {
  for (const std::string_view start : {"~/", "./", "../", "~\\", ".\\", "..\\", "\\\\", "file:/", "s3://", "gs://"}) {
    if (text.starts_with(start)) return true;
  }
  if (text.size() < 4) return false;
  if (std::isalpha(static_cast<unsigned char>(text[0])) != 0 && text[1] == ':')
    return text[2] == '\\' || text[2] == '/';
  const std::string_view word = text.substr(0, text.find_first_of(kPathBorders));
  return word.starts_with('/') && word.find('/', word.find_first_not_of('/')) != std::string_view::npos;
}

/// For a text that mentions paths, such as a command line.
std::string without_path_words(std::string_view text) {
  std::string kept;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, std::max<size_t>(text.find_first_of(kPathBorders), 1));
    kept += starts_with_path(word) ? "..." : word;
    text.remove_prefix(word.size());
  }
  return kept;
}

/// Whether the model reads or writes the text under this key, so that it must stay as it is.
bool holds_model_text(std::string_view key) {
  return key.ends_with("_token") || key.ends_with("_tokens") || key.ends_with("_template") ||
         key == "added_tokens_decoder" || key == "stop_strings" || key == "response_schema";
}

/// An access token that a trainer or an old library saved with its arguments, or a file where a template would be.
bool is_private_word(std::string_view key, const Json& value) {
  constexpr auto kCredentials =
      std::to_array<std::string_view>({"token", "auth_token", "use_auth_token", "hub_token", "push_to_hub_token",
                                       "hf_token", "access_token", "api_key"});
  if (!value.is_string()) return false;
  const auto text = value.get<std::string_view>();
  return std::ranges::count(kCredentials, key) > 0 ||
         (key.ends_with("_template") && starts_with_path(text) && text.find('{') == std::string_view::npos);
}

bool is_path_setting(std::string_view key, const Json& value) {
  if (key.ends_with("name_or_path") || starts_with_path(key)) return true;
  if (!value.is_string()) return false;
  const auto text = value.get<std::string_view>();
  const bool names_a_place = key.ends_with("_file") || key.ends_with("_path") || key.ends_with("_dir");
  return starts_with_path(text) || (names_a_place && text.find_first_of("/\\") != std::string_view::npos);
}

/// Returns whether anything changed.
bool remove_paths(Json& value) {
  if (value.is_string()) {
    auto& text = value.get_ref<std::string&>();
    const std::string before = std::exchange(text, without_path_words(text));
    return text != before;
  }
  if (!value.is_structured()) return false;
  bool changed = false;
  Json kept = value.is_object() ? Json::object() : Json::array();
  for (const auto& item : value.items()) {
    const std::string key = value.is_object() ? item.key() : "";
    if (const bool is_private = is_private_word(key, item.value()); is_private || !holds_model_text(key)) {
      const bool dropped = is_private || is_path_setting(key, item.value());
      changed |= dropped || remove_paths(item.value());
      if (dropped) continue;
    }
    (value.is_object() ? kept[key] : kept.emplace_back()) = std::move(item.value());
  }
  value = std::move(kept);
  return changed;
}

std::optional<uint64_t> take_varint(std::string_view& rest) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    number |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return number;
  }
  return std::nullopt;
}

/// The protobuf message with `rewrite(field number, bytes)` in place of each string or inner message. Nothing if it is
/// not a message.
template <typename Rewrite>
std::optional<std::string> rewrite_message(std::string_view rest, const Rewrite& rewrite) {
  enum WireType : uint8_t { kVarint = 0, kBytes = 2, kFixed32 = 5 };
  std::string message;
  while (!rest.empty()) {
    const std::string_view field = rest;
    const uint64_t tag = take_varint(rest).value_or(7);
    const uint64_t type = tag % 8;
    const size_t tag_bytes = field.size() - rest.size();
    const std::optional<uint64_t> number = type == kFixed32 ? 4 : take_varint(rest);
    if (!number || (type != kVarint && type != kBytes && type != kFixed32)) return std::nullopt;
    const uint64_t length = type == kVarint ? 0 : *number;
    if (length > rest.size()) return std::nullopt;
    const std::string_view contents = rest.substr(0, length);
    rest.remove_prefix(length);
    const std::string written = type == kBytes ? rewrite(tag / 8, contents) : std::string(contents);
    if (written == contents) {
      message += field.substr(0, field.size() - rest.size());
      continue;
    }
    message += field.substr(0, tag_bytes);
    size_t size = written.size();
    for (; size >= 0x80; size >>= 7) message += static_cast<char>(size | 0x80);
    message.append(1, static_cast<char>(size)).append(written);
  }
  return message;
}

/// A SentencePiece model records the files that it was trained on and written to, and reads neither again.
std::string without_training_paths(const std::string& sentencepiece) {
  constexpr uint64_t kTrainerSpec = 2;
  constexpr uint64_t kInput = 1;
  constexpr uint64_t kModelPrefix = 2;
  const auto in_trainer_spec = [](uint64_t field, std::string_view text) {
    return std::string((field == kInput || field == kModelPrefix) && starts_with_path(text) ? "" : text);
  };
  const auto in_model = [&](uint64_t field, std::string_view bytes) {
    return (field == kTrainerSpec ? rewrite_message(bytes, in_trainer_spec) : std::nullopt)
        .value_or(std::string(bytes));
  };
  return rewrite_message(sentencepiece, in_model).value_or(sentencepiece);
}

}  // namespace

void remove_private_paths(Model& model) {
  remove_paths(model.config);
  SideFiles kept;
  for (auto& [name, contents] : model.side_files) {
    if (name.starts_with("tokenizer.model")) contents = without_training_paths(contents);
    try {
      Json settings = is_settings_file(name) ? side_json(model.side_files, name) : Json::object();
      // It names Python files, which are not carried over.
      const bool named_code = settings.erase("auto_map") > 0;
      if (remove_paths(settings) || named_code) contents = python_json(std::move(settings));
      kept.emplace(name, std::move(contents));
    } catch (const InputError& error) {
      // The folder's reader has refused this already. Within a .chmc file nobody could mend it.
      spdlog::warn("{}; that file is left out", error.what());
    }
  }
  model.side_files = std::move(kept);
}

}  // namespace chmc
