#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/tensor.h"

namespace chmc::test {

/// Every model_type that describe() knows.
const std::vector<std::string>& tiny_families();

/// 2 blocks, hidden size 64, 4 heads of 16 (2 for keys and values), MLP width 128, 288 tokens, 256 positions. Where the
/// family has them: a sliding window of 8, and 4 experts of which 2 are chosen. Change any key before use.
Json tiny_config(const std::string& family = "llama");

/// Creates `folder` with config.json, model.safetensors and a byte-level tokenizer, in which the ids below 256 are
/// the bytes, 256 is <|endoftext|>, and the merges follow. The same seed gives the same weights.
void write_tiny_model(const std::filesystem::path& folder, const Json& config, at::ScalarType type = at::kBFloat16,
                      uint64_t seed = 0);

}  // namespace chmc::test
