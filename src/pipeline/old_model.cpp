#include "pipeline/old_model.h"

#include <algorithm>
#include <regex>
#include <set>

#include "base/check.h"
#include "base/json.h"
#include "base/suggest.h"
#include "format/folder_card.h"
#include "format/format.h"
#include "hub/hub.h"

namespace chmc {
namespace {

std::vector<fs::path> sorted_entries(const fs::path& folder) {
  if (!fs::is_directory(folder)) return {};
  std::vector<fs::path> entries(fs::directory_iterator(folder), {});
  std::ranges::sort(entries);
  return entries;
}

bool is_shard_of(const fs::path& entry, const fs::path& output) {
  static const std::regex kNumbers("-[0-9]{5}-of-[0-9]{5}");
  const std::string stem = entry.stem().string();
  return format_kind(output) == FormatKind::kGguf && format_kind(entry) == FormatKind::kGguf &&
         stem.starts_with(output.stem().string()) &&
         std::regex_match(stem.substr(output.stem().string().size()), kNumbers);
}

/// As transformers, mergekit and Mistral name them.
bool is_weights_name(const std::string& name) {
  static const std::regex kWeights(
      R"((model|consolidated)(-[0-9]+-of-[0-9]+)?\.safetensors(\.index\.json)?)"
      R"(|model\.safetensors-[0-9]+-of-[0-9]+\.safetensors|pytorch_model(-[0-9]+-of-[0-9]+)?\.bin(\.index\.json)?)");
  return std::regex_match(name, kWeights);
}

/// Besides those that chmc carries over, the ones that other tools write and runtimes heed.
bool is_settings_name(const std::string& name) {
  static const std::regex kOthers(
      R"((quantize|quant|quantization|hf_quant|processor|preprocessor|video_preprocessor)_config\.json)"
      R"(|tekken\.json|spiece\.model|tokenizer\.model\.v[0-9a-z]+)");
  return (is_side_file(name) && !is_document(name)) || std::regex_match(name, kOthers);
}

std::set<std::string> indexed_shard_names(const fs::path& folder) {
  const fs::path path = folder / "model.safetensors.index.json";
  std::set<std::string> names;
  try {
    const Json index = parse_json(read_file(path), path.string());
    if (!index.contains("weight_map")) return names;
    for (const Json& name : index["weight_map"]) {
      if (name.is_string() && name.get<std::string>().ends_with(".safetensors")) names.insert(name.get<std::string>());
    }
    return names;
  } catch (const InputError&) {
    return {};  // An index that is missing or damaged names nothing.
  }
}

bool is_chmc_work(const fs::path& entry) {
  static const std::regex kWork("chmc-(scratch|[a-z]+-[0-9a-f]{32}.*)|worker-[0-9]+-of-[0-9]+");
  const auto is_named_so = [](const fs::path& path) { return std::regex_match(path.filename().string(), kWork); };
  std::error_code unreadable;
  return is_named_so(entry) || std::ranges::any_of(fs::directory_iterator(entry, unreadable), is_named_so);
}

}  // namespace

std::vector<fs::path> files_of_model_file(const fs::path& path) {
  std::vector<fs::path> files = sorted_entries(path.parent_path());
  std::erase_if(files, [&](const fs::path& entry) { return entry != path && !is_shard_of(entry, path); });
  return files;
}

std::vector<fs::path> files_of_model_folder(const fs::path& folder) {
  const std::set<std::string> indexed = indexed_shard_names(folder);
  const bool has_mistral_weights =
      fs::exists(folder / "consolidated.safetensors") || fs::exists(folder / "consolidated.safetensors.index.json");
  std::vector<fs::path> files;
  for (const fs::path& entry : sorted_entries(folder)) {
    const std::string name = entry.filename().string();
    if (name == "config.json") {
      files.insert(files.begin(), entry);
    } else if (name == "additional_chat_templates" && !fs::is_symlink(entry)) {
      std::ranges::copy_if(sorted_entries(entry), std::back_inserter(files),
                           [](const fs::path& file) { return file.extension() == ".jinja"; });
    } else if (is_weights_name(name) || is_settings_name(name) || indexed.contains(name) ||
               name == "additional_chat_templates" || (name == "params.json" && has_mistral_weights)) {
      files.push_back(entry);
    }
  }
  return files;
}

bool holds_model(const fs::path& folder) {
  const auto is_weights = [](const fs::path& file) { return is_weights_name(file.filename().string()); };
  return fs::is_regular_file(folder / "config.json") && std::ranges::any_of(sorted_entries(folder), is_weights);
}

std::vector<fs::path> visible_entries(const fs::path& folder) {
  std::vector<fs::path> entries = sorted_entries(folder);
  std::erase_if(entries, [](const fs::path& entry) {
    return entry.filename().string().starts_with('.') || entry.filename() == "lost+found" || is_chmc_work(entry);
  });
  return entries;
}

bool is_document(const fs::path& file) {
  static const std::regex kDocument("(readme|(model_)?licen[cs]e|notice|use_policy|copying|system_prompt).*");
  return std::regex_match(lower_case(file.filename().string()), kDocument);
}

CardAuthor card_author(const fs::path& card) {
  constexpr std::string_view kSignature = "Made with chmc, in the compressed-tensors format";
  constexpr uintmax_t kLongestCard = 1 << 20;
  if (!fs::is_regular_file(card) || fs::file_size(card) > kLongestCard) return CardAuthor::kPerson;
  const std::string text = read_file(card);
  if (text.find(kSignature) == std::string::npos) return CardAuthor::kPerson;
  return is_unedited_card(text) ? CardAuthor::kChmc : CardAuthor::kBoth;
}

}  // namespace chmc
