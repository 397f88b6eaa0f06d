#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/check.h"
#include "base/files.h"
#include "format/compressed_reader.h"
#include "format/file_limits.h"
#include "format/folder_layout.h"
#include "format/folder_weights.h"
#include "format/gguf_carried_keys.h"
#include "format/open.h"
#include "format/private_paths.h"
#include "format/source_card.h"
#include "model/settings.h"
#include "text/tokenizer_files.h"

namespace chmc {
namespace {

SideFiles read_side_files(const fs::path& folder) {
  SideFiles files;
  SideFileBudget budget;
  const auto options = fs::directory_options::follow_directory_symlink | fs::directory_options::skip_permission_denied;
  for (fs::recursive_directory_iterator entry(folder, options), end; entry != end; ++entry) {
    if (entry.depth() > 0) entry.disable_recursion_pending();
    const std::string name = entry->path().lexically_relative(folder).generic_string();
    if (!is_side_file(name) || entry->is_directory()) continue;
    budget.add(name, InputFile(entry->path()).size());
    files[name];
  }
  for (auto& [name, contents] : files) {
    contents = read_file(folder / name);
    if (!is_settings_file(name)) continue;
    // Notepad adds this mark, and Python's reader refuses it.
    if (constexpr std::string_view kMark = "\ufeff"; contents.starts_with(kMark)) contents.erase(0, kMark.size());
    // It sends transformers to another file than tokenizer.json.
    const bool redirects = !side_json(files, name).value("fast_tokenizer_files", Json()).empty();
    if (redirects) refuse("{}: fast_tokenizer_files is not supported", name);
  }
  if (!files.empty() && fs::is_regular_file(folder / kCardFile)) {
    const InputFile card(folder / kCardFile);
    carry_keys(card_keys(card.read(0, std::min(card.size(), kMaxFrontMatterBytes))), files);
  }
  return files;
}

/// A classifier or a reward model has a language model's config and, if that ties the head, all of its tensors.
void check_predicts_tokens(const Settings& config) {
  if (!config.has("architectures")) return;
  const Settings classes = config.list("architectures");
  for (const std::string& key : classes.keys()) {
    const std::string name = classes.text(key);
    const bool has_task = name.find("For") != std::string::npos;
    if (has_task && !name.ends_with("ForCausalLM") && !name.ends_with("ForConditionalGeneration")) {
      classes.reject(key, "a model that predicts the next token");
    }
  }
}

/// Cards say to add a rope_scaling for long texts, and predate the configs that keep rope_theta elsewhere.
void warn_of_hidden_rope_theta(const Settings& config) {
  const Settings scaling = config.object("rope_scaling");
  if (scaling.keys().empty() || scaling.has("rope_theta") || config.has("rope_theta")) return;
  if (!config.object("rope_parameters").has("rope_theta")) return;
  spdlog::warn(
      "config.json: rope_scaling hides the rope_theta in rope_parameters, from transformers as from chmc; move its "
      "keys into rope_parameters");
}

Json read_config(const fs::path& folder) {
  const fs::path path = folder / kConfigFile;
  std::set<std::string> names;
  for (const fs::path& file : fs::directory_iterator(folder)) names.insert(file.filename().string());
  check_no_adapter(folder.string(), names);
  if (!fs::exists(path)) refuse("{} is not a model's folder: it has no {}", folder.string(), kConfigFile);
  const Json config = parse_config(read_file(path, kMaxConfigBytes), path.string());
  const Settings settings(config);
  check_predicts_tokens(settings);
  // These send transformers to other files than the usual ones.
  for (const char* key : {"transformers_weights", "configuration_files"}) {
    if (settings.has(key)) settings.unsupported(key);
  }
  warn_of_hidden_rope_theta(settings);
  return text_config(config);
}

/// The id for a snapshot in the cache (models--ORG--NAME/snapshots/COMMIT), or else the folder's own name.
std::string public_name(const fs::path& folder) {
  const fs::path path = fs::canonical(folder);
  std::string repository = path.parent_path().parent_path().filename().string();
  constexpr std::string_view kPrefix = "models--";
  if (path.parent_path().filename() != "snapshots" || !repository.starts_with(kPrefix)) return path.filename().string();
  repository.erase(0, kPrefix.size());
  const size_t separator = repository.find("--");
  return separator == std::string::npos ? repository : repository.replace(separator, 2, "/");
}

}  // namespace

Model open_folder(const fs::path& folder, ModelParts parts) {
  Model model;
  model.config = read_config(folder);
  model.name = public_name(folder);
  model.architecture = describe(model.config);
  std::vector<PackedScheme> schemes = read_packed_schemes(model.config);
  model.config.erase("quantization_config");
  model.float_type = config_float_type(model.config);
  model.quantized = !schemes.empty();
  if (parts != ModelParts::kConfig) model.side_files = read_side_files(folder);
  if (parts == ModelParts::kEverything) attach_weights(folder, std::move(schemes), model);
  remove_private_paths(model);
  return model;
}

}  // namespace chmc
