#pragma once

#include <filesystem>
#include <vector>

#include "format/folder_layout.h"
#include "model/model.h"

namespace chmc {

/// Finds and checks each tensor of the model's architecture in a folder, and sets Model::read and what else the
/// weights decide: the float type, and whether the head is tied.
void attach_weights(const std::filesystem::path& folder, std::vector<PackedScheme> schemes, Model& model);

}  // namespace chmc
