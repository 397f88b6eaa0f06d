#pragma once

#include <cstdint>
#include <filesystem>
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

}  // namespace chmc
