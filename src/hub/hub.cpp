#include "hub/hub.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <regex>
#include <set>
#include <string>

#include "base/check.h"
#include "base/files.h"
#include "base/json.h"
#include "base/suggest.h"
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
  std::set<std::string> names;
  for (const auto& [tensor, file] : read_weight_map(index_path)) names.insert(file);
  return names;
}

std::set<std::string> weight_files(Snapshot& snapshot, const std::string& repository) {
  const std::set<std::string>& files = snapshot.files();
  std::set<std::string> shards;
  if (files.contains(kIndex)) {
    snapshot.fetch(kIndex);
    shards = shard_names(snapshot.folder() / kIndex);
  } else if (!files.contains(kWeights)) {
    snapshot.refuse_for_lack_of(kWeights, advice_for_other_files(snapshot));
  }
  if (!files.contains(kWeights) || shards.contains(kWeights)) return shards;
  check_one_set_of_weights(repository, files, shards);
  return {kWeights};
}

/// LICENSE, License.txt, LICENSE-MODEL.md, MODEL_LICENSE and the like.
bool is_legal_text(const fs::path& path) {
  static const std::regex kName(
      R"((licen[cs]e|model_license|notice|use_policy|copying)([-_.][a-z0-9]+([-.][0-9.]+)?)?(\.txt|\.md)?)");
  const std::string extension = lower_case(path.extension().string());
  return (extension.empty() || extension == ".txt" || extension == ".md") &&
         std::regex_match(lower_case(path.string()), kName);
}

void fetch_parts(Snapshot& snapshot, const std::string& repository, ModelParts parts) {
  if (!snapshot.files().contains(kConfig)) snapshot.refuse_for_lack_of(kConfig, advice_for_other_files(snapshot));
  check_no_adapter(repository, snapshot.files());
  snapshot.fetch(kConfig);
  const std::set<std::string> weights =
      parts == ModelParts::kEverything ? weight_files(snapshot, repository) : std::set<std::string>();
  // The weights come last, so that a cached copy that has them has the rest too.
  for (const std::string& name : snapshot.files()) {
    if (parts != ModelParts::kConfig && (is_side_file(name) || name == kCardFile)) snapshot.fetch(name);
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
    fetch_parts(snapshot, repository, parts);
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
      {"tokenizer.json", "tokenizer_config.json", "tokenizer.model", "tekken.json", "tiktoken.model",
       "special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt", "generation_config.json",
       "chat_template.jinja", "chat_template.json", "SYSTEM_PROMPT.txt"});
  const fs::path path(relative_path);
  const bool versioned = relative_path.starts_with("tokenizer.model.v") && path.stem() == "tokenizer.model";
  return std::ranges::find(kNames, relative_path) != kNames.end() || (versioned && !path.has_parent_path()) ||
         is_legal_text(path) || (path.parent_path() == "additional_chat_templates" && path.extension() == ".jinja");
}

std::map<std::string, std::string> read_weight_map(const fs::path& index_path) {
  const std::string path = index_path.string();
  const Json index = parse_json(read_file(path), path);
  if (!index.contains("weight_map") || !index["weight_map"].is_object()) refuse("{} has no weight_map object", path);
  std::map<std::string, std::string> places;
  for (const auto& [tensor, file] : index["weight_map"].get_ref<const Json::object_t&>()) {
    if (!file.is_string() || !stays_inside(file.get<std::string>())) {
      refuse("{} puts tensor {:.200} in {:.80}, which is not a file in the model's folder", path, tensor, file.dump());
    }
    places[tensor] = fs::path(file.get<std::string>()).lexically_normal().string();
  }
  return places;
}

void check_one_set_of_weights(std::string_view model, const std::set<std::string>& files,
                              const std::set<std::string>& indexed) {
  for (const std::string& name : files) {
    const bool numbered = name.starts_with("model-0") && name.find("-of-") != std::string::npos;
    if (!indexed.contains(name) && !(numbered && name.ends_with(".safetensors"))) continue;
    refuse("{} is ambiguous: it has both {} and shards, such as {}; name a folder that holds only the newer weights",
           model, kWeights, name);
  }
}

void check_no_adapter(std::string_view model, const std::set<std::string>& files) {
  if (!files.contains("adapter_config.json")) return;
  const bool whole = files.contains(kConfig) && (files.contains(kWeights) || files.contains(kIndex));
  if (!whole)
    refuse("{} holds an adapter; merge it into its base model with PEFT's merge_and_unload(), and save that", model);
  for (const char* name : {"adapter_model.safetensors", "adapter_model.bin"}) {
    if (!files.contains(name)) continue;
    refuse(
        "{} is ambiguous: it has both a model and {}, which transformers would add to it; if that is merged already, "
        "name a folder without it, or else call PEFT's merge_and_unload() and save that",
        model, name);
  }
}

}  // namespace chmc
