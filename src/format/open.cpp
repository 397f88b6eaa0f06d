#include "format/open.h"

#include "base/check.h"
#include "base/files.h"
#include "format/format.h"

namespace chmc {
namespace {

Model open_from_hub(const std::string& id, ModelParts parts) {
  fs::path snapshot;
  try {
    snapshot = fetch_model(id, parts);
  } catch (const InputError& error) {
    if (!fs::is_directory(fs::path(id).parent_path())) throw;
    refuse("there is no folder {}, and as a Hugging Face id: {}", id, error.what());
  }
  Model model = open_folder(snapshot, parts);
  model.name = id;
  return model;
}

}  // namespace

Model open_model(const std::string& name, ModelParts parts) {
  std::error_code error;
  const fs::file_status status = fs::status(name, error);
  if (fs::is_directory(status)) return open_folder(name, parts);
  const FormatKind kind = format_kind(name);
  if (kind == FormatKind::kGguf) return open_gguf(name);  // which also finds the shards of that name
  if (fs::exists(status)) {
    if (kind == FormatKind::kChmc) return open_chmc(name);
    refuse("{} is neither a .gguf nor a .chmc file; for a Hugging Face checkpoint, name its folder", name);
  }
  if (status.type() != fs::file_type::not_found) refuse("cannot read {}: {}", name, error.message());
  if (kind == FormatKind::kChmc) refuse("there is no file {}", name);
  if (!is_hub_id(name)) refuse("there is no folder {}, and it is not a Hugging Face id of the form org/name", name);
  return open_from_hub(name, parts);
}

}  // namespace chmc
