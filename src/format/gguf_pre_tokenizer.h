#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace chmc {

/// One of the ways of cutting text into words that llama.cpp has built in for byte-level tokenizers.
struct GgufPreTokenizer {
  std::vector<std::string> names;     // values of tokenizer.ggml.pre; we write the first
  std::vector<std::string> patterns;  // as tokenizer.json spells them; each cuts the pieces of the one before
  bool ignore_merges = false;
  bool adds_bos = false;  // unless the file says otherwise
};

/// Null for a name that is not known.
const GgufPreTokenizer* find_pre_tokenizer(const std::string& name);

/// One that cuts text as this tokenizer.json does, if possible with the same ignore_merges. Null if there is none.
const GgufPreTokenizer* match_pre_tokenizer(const Json& tokenizer);

/// As the "pre_tokenizer" of a tokenizer.json.
Json describe_pre_tokenizer(const GgufPreTokenizer& pre);

}  // namespace chmc
