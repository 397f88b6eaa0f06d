#pragma once

#include <string>

#include "format/gguf_settings.h"
#include "model/model.h"

namespace chmc {

/// Adds the keys for the model's tokenizer, special tokens, chat templates and sampling, and general.name, on which
/// tokenizing depends. Refuses a tokenizer that llama.cpp cannot follow. `pre_tokenizer` may be empty.
void add_vocabulary(const Model& model, const std::string& pre_tokenizer, GgufSettings& settings);

}  // namespace chmc
