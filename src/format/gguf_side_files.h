#pragma once

#include "base/json.h"
#include "text/side_files.h"

namespace chmc {

struct GgufSideFiles {
  SideFiles files;   // tokenizer.json, tokenizer_config.json and generation_config.json
  Json special_ids;  // bos_token_id, eos_token_id and pad_token_id, for a config
};

/// The files under which transformers tokenizes and generates as llama.cpp does with these keys.
GgufSideFiles gguf_side_files(const Json& keys);

}  // namespace chmc
