#pragma once
// The keys of a GGUF file that follow from neither the config nor the tokenizer's files, such as the licence and the
// tokens for filling in the middle. They travel with a model as a side file, which only GGUF and .chmc outputs hold.

#include "base/json.h"
#include "text/side_files.h"

namespace chmc {

constexpr const char* kCarriedKeysFile = "gguf_keys.json";

/// Keeps those of `keys` that stay true of the model whatever its weights become.
void carry_keys(const Json& keys, SideFiles& files);

/// An object, each of whose values a GGUF file can hold.
Json carried_keys(const SideFiles& files);

}  // namespace chmc
