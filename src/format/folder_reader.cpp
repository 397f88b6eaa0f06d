#include <string>
#include <utility>
#include <vector>

#include "base/check.h"
#include "base/files.h"
#include "format/compressed_reader.h"
#include "format/folder_layout.h"
#include "format/folder_weights.h"
#include "format/open.h"
#include "model/settings.h"

namespace chmc {
namespace {

SideFiles read_side_files(const fs::path& folder) {
  SideFiles files;
  const auto options = fs::directory_options::follow_directory_symlink | fs::directory_options::skip_permission_denied;
  for (fs::recursive_directory_iterator entry(folder, options), end; entry != end; ++entry) {
    if (entry.depth() > 0) entry.disable_recursion_pending();
    const std::string name = entry->path().lexically_relative(folder).generic_string();
    if (is_side_file(name) && !entry->is_directory()) files.emplace(name, read_file(entry->path()));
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

Json read_config(const fs::path& folder) {
  const fs::path path = folder / kConfigFile;
  if (fs::exists(folder / "adapter_config.json")) {
    refuse("{} holds an adapter; merge it into its base model with PEFT's merge_and_unload(), and save that",
           folder.string());
  }
  if (!fs::exists(path)) refuse("{} is not a model's folder: it has no {}", folder.string(), kConfigFile);
  const Json config = parse_json(read_file(path), path.string());
  const Settings settings(config);
  check_predicts_tokens(settings);
  // It sends transformers to other files of weights than the usual ones.
  if (settings.has("transformers_weights")) settings.unsupported("transformers_weights");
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
  return model;
}

}  // namespace chmc
