#pragma once
// What the reader and the writer of Hugging Face folders agree on.

#include "base/json.h"
#include "base/tensor.h"

namespace chmc {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

/// The float type that a config names; fp32 if it names none.
at::ScalarType config_float_type(const Json& config);

/// The config with that float type, under the keys of both transformers 4 and 5.
Json with_float_type(Json config, at::ScalarType type);

}  // namespace chmc
