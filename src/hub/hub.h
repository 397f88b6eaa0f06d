#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace chmc {

/// How much of a model a job needs.
enum class ModelParts : uint8_t {
  kConfig,      // config.json alone
  kSideFiles,   // and the tokenizer, chat templates and the like
  kEverything,  // and the safetensors weights
};

/// Whether `name` has the form org/name[@revision].
bool is_hub_id(std::string_view name);

/// The snapshot folder of a Hugging Face model in the standard cache, after downloading the parts that it lacks.
std::filesystem::path fetch_model(std::string_view id, ModelParts parts);

/// Whether the file at this path within a model's folder goes with the model, and is neither config nor weights.
bool is_side_file(std::string_view relative_path);

/// The model's card. It is read for its licence and origin, but describes no output.
constexpr const char* kCardFile = "README.md";

/// The file of each tensor in a model.safetensors.index.json. Refuses one outside the folder.
std::map<std::string, std::string> read_weight_map(const std::filesystem::path& index_path);

/// For a folder or repository whose `files` include model.safetensors: refuses shards beside it, since nothing says
/// which were saved last. An index whose shards are gone does no harm.
void check_one_set_of_weights(std::string_view model, const std::set<std::string>& files,
                              const std::set<std::string>& indexed);

/// Refuses an adapter, alone or beside a model. Its config alone is what merging leaves behind.
void check_no_adapter(std::string_view model, const std::set<std::string>& files);

}  // namespace chmc
