#pragma once
// What the reader and the writer of Hugging Face folders agree on.

#include "base/json.h"
#include "base/tensor.h"

namespace chmc {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr const char* kHeadModule = "lm_head";

// compressed-tensors: a packed layer has these tensors in place of ".weight".
constexpr const char* kPackedFormat = "pack-quantized";
constexpr const char* kPackedSuffix = ".weight_packed";
constexpr const char* kScaleSuffix = ".weight_scale";
constexpr const char* kZeroPointsSuffix = ".weight_zero_point";
constexpr const char* kShapeSuffix = ".weight_shape";

/// How the layers of one config group are rounded.
struct PackedScheme {
  int bits = 0;
  int64_t group = 0;  // columns that share a scale; 0 for the whole row
  bool symmetric = true;
};

/// The float type that a config names; fp32 if it names none.
at::ScalarType config_float_type(const Json& config);

/// The config with that float type, under the keys of both transformers 4 and 5.
Json with_float_type(Json config, at::ScalarType type);

}  // namespace chmc
