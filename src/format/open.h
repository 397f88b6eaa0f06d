#pragma once

#include <filesystem>
#include <string>

#include "hub/hub.h"
#include "model/model.h"

namespace chmc {

/// Opens a folder, a .gguf or .chmc file, or a Hugging Face id. Without the weights, Model::read may be empty.
/// With them, every tensor's presence, shape and extent on disk has been checked.
Model open_model(const std::string& name, ModelParts parts = ModelParts::kEverything);

Model open_folder(const std::filesystem::path& folder, ModelParts parts);
Model open_gguf(const std::filesystem::path& file);
Model open_chmc(const std::filesystem::path& file);

}  // namespace chmc
