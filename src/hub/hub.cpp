#include "hub/hub.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <set>
#include <string>

#include "base/check.h"
#include "base/files.h"
#include "base/json.h"
#include "hub/snapshot.h"

namespace chmc {
namespace {

constexpr const char* kConfig = "config.json";
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

// The hub's rule for the name of an organization or of a repository.
bool is_hub_name(std::string_view name) {
  const auto is_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  const auto is_allowed = [&](char letter) { return is_word(letter) || letter == '-' || letter == '.'; };
  return !name.empty() && name.size() <= 96 && is_word(name.front()) && is_word(name.back()) &&
         std::ranges::all_of(name, is_allowed) && name.find("--") == std::string_view::npos &&
         name.find("..") == std::string_view::npos;
}

std::string advice_for_other_files(const Snapshot& snapshot) {
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(snapshot.files(), [&](const std::string& name) { return name.ends_with(ending); });
  };
  if (has(".gguf")) return "it holds GGUF files; download one and pass its path";
  if (has("adapter_config.json")) return "it is an adapter; merge it into its base model and pass that folder";
  if (has(".bin") || has(".pth") || has(".pt")) {
    return "its weights are pickled; load it in transformers, call save_pretrained(FOLDER) and pass that folder";
  }
  return "it is not a transformers model";
}

std::set<std::string> shard_names(const fs::path& index_path) {
  const Json index = parse_json(read_file(index_path), index_path.string());
  if (!index.contains("weight_map") || !index["weight_map"].is_object()) {
    refuse("{} has no weight_map", index_path.string());
  }
  std::set<std::string> names;
  for (const Json& name : index["weight_map"]) {
    if (!name.is_string() || !stays_inside(name.get<std::string>())) {
      refuse("{} names {:.200}, which is not a file in the model's folder", index_path.string(), name.dump());
    }
    names.insert(name.get<std::string>());
  }
  return names;
}

// As in transformers, a single file goes before an index.
std::set<std::string> weight_files(Snapshot& snapshot) {
  if (snapshot.files().contains(kWeights)) return {kWeights};
  if (!snapshot.files().contains(kIndex)) snapshot.refuse_for_lack_of(kWeights, advice_for_other_files(snapshot));
  snapshot.fetch(kIndex);
  return shard_names(snapshot.folder() / kIndex);
}

void fetch_parts(Snapshot& snapshot, ModelParts parts) {
  if (!snapshot.files().contains(kConfig)) snapshot.refuse_for_lack_of(kConfig, advice_for_other_files(snapshot));
  snapshot.fetch(kConfig);
  const std::set<std::string> weights =
      parts == ModelParts::kEverything ? weight_files(snapshot) : std::set<std::string>();
  // The weights come last, so that a cached copy that has them has the rest too.
  for (const std::string& name : snapshot.files()) {
    if (parts != ModelParts::kConfig && is_side_file(name)) snapshot.fetch(name);
  }
  for (const std::string& name : weights) snapshot.fetch(name);
}

/// A file without which the folder cannot stand in for the hub.
std::optional<std::string> missing_file(const fs::path& folder, ModelParts parts) {
  if (!fs::exists(folder / kConfig)) return kConfig;
  if (parts != ModelParts::kEverything || fs::exists(folder / kWeights)) return std::nullopt;
  if (!fs::exists(folder / kIndex)) return kWeights;
  for (const std::string& shard : shard_names(folder / kIndex)) {
    if (!fs::exists(folder / shard)) return shard;
  }
  return std::nullopt;
}

}  // namespace

bool is_hub_id(std::string_view name) {
  const size_t at = name.find('@');
  const std::string_view repository = name.substr(0, at);
  const size_t slash = repository.find('/');
  return slash != std::string_view::npos && is_hub_name(repository.substr(0, slash)) &&
         is_hub_name(repository.substr(slash + 1)) &&
         (at == std::string_view::npos || stays_inside(name.substr(at + 1)));
}

fs::path fetch_model(std::string_view id, ModelParts parts) {
  if (!is_hub_id(id)) refuse("'{}' is not a Hugging Face id, which has the form org/name[@revision]", id);
  const size_t at = id.find('@');
  const std::string repository(id.substr(0, at));
  HubClient client(HubSettings::from_environment());
  Snapshot snapshot(client, repository, std::string(at == std::string_view::npos ? "main" : id.substr(at + 1)));
  const std::optional<fs::path> cached = snapshot.cached_folder();
  const std::optional<std::string> missing = cached ? missing_file(*cached, parts) : std::nullopt;
  const bool cache_will_do = cached && !missing;
  if (cache_will_do) client.stop_retrying_queries();
  try {
    snapshot.list();
    fetch_parts(snapshot, parts);
    snapshot.remember();
    return snapshot.folder();
  } catch (const HubError& error) {
    if (!cache_will_do || error.code() == "RevisionNotFound") snapshot.give_up(error, missing);
    if (!client.settings().offline) spdlog::warn("{}; using the cached copy of {}", error.what(), repository);
    return *cached;
  }
}

bool is_side_file(std::string_view relative_path) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json",
       "vocab.json", "merges.txt", "generation_config.json", "chat_template.jinja", "chat_template.json", "LICENSE",
       "LICENSE.txt", "LICENSE.md", "NOTICE", "NOTICE.txt", "NOTICE.md", "USE_POLICY.md"});
  const fs::path path(relative_path);
  return std::ranges::find(kNames, relative_path) != kNames.end() ||
         (path.parent_path() == "additional_chat_templates" && path.extension() == ".jinja");
}

}  // namespace chmc
