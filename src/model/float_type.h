#pragma once
// Whether a model runs in float16, whose range ends at 65,504.

#include "model/model.h"

namespace chmc {

/// What a runtime keeps in the model's float type.
enum class HalfUse : uint8_t {
  kProducts,    // the weights and the inputs of their products, as llama.cpp does
  kEverything,  // and the stream, as transformers and vLLM do
};

/// Whether float16 holds every tensor closely, and the activations of a few tokens with room to spare. Reads the model
/// once.
bool runs_in_half(const Model& model, HalfUse use);

}  // namespace chmc
