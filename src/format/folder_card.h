#pragma once

#include <filesystem>

#include "base/json.h"

namespace chmc {

/// Writes the README.md of a folder whose weights are in place, from a StoredModel's record.
void write_model_card(const Json& record, const std::filesystem::path& folder);

}  // namespace chmc
