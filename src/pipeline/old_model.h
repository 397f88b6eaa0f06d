#pragma once

#include <vector>

#include "base/files.h"

// Tells the files of a model that is to be replaced from whatever else the user keeps with them.

namespace chmc {

/// The file `path` and its shards, as far as they exist; the one that gets opened comes first.
std::vector<fs::path> files_of_model_file(const fs::path& path);

/// What loaders read in a model's folder: config.json first, then weights, indexes, tokenizers and templates.
std::vector<fs::path> files_of_model_folder(const fs::path& folder);

/// Whether the folder has a config and weights.
bool holds_model(const fs::path& folder);
/// Its entries, but for hidden ones, lost+found and chmc's work.
std::vector<fs::path> visible_entries(const fs::path& folder);
/// A README, licence, notice or prompt, which no loader reads and a person may have written.
bool is_document(const fs::path& file);

enum class CardAuthor : uint8_t { kPerson, kChmc, kBoth };
CardAuthor card_author(const fs::path& card);

constexpr const char* kCardName = "README.md";
/// Where the model card goes when a person's README has its name.
constexpr const char* kSecondCardName = "README.chmc.md";

}  // namespace chmc
