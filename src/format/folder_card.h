#pragma once

#include <filesystem>
#include <string_view>

#include "base/json.h"

namespace chmc {

/// Writes the README.md of a folder whose weights are in place, from a StoredModel's record.
void write_model_card(const Json& record, const std::filesystem::path& folder);

/// Whether that wrote this text, and nobody has changed it since.
bool is_unedited_card(std::string_view text);

}  // namespace chmc
