#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/model.h"

namespace chmc {

/// The presets of llama-quantize whose names are not those of one of our types, smallest first.
std::vector<std::string> gguf_preset_names();

/// About the size of the file that llama-quantize makes of this model under a preset.
/// The name may be in any case; an unknown one is refused with the nearest match.
int64_t gguf_preset_bytes(const Model& model, const std::string& preset);

/// `type` if it fits rows of that length, or else the type nearest in bits that does. Empty if none does.
std::string gguf_fallback_type(const std::string& type, int64_t columns);

}  // namespace chmc
