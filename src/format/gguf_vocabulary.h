#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/json.h"
#include "base/suggest.h"
#include "format/gguf_settings.h"
#include "model/model.h"

namespace chmc {

/// The values of tokenizer.ggml.token_type.
enum class TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

/// U+2581, which stands for a space in a SentencePiece-style vocabulary.
constexpr std::string_view kSpaceMark = "\u2581";

/// A special token as transformers and GGUF name it, without the endings _token and _token_id.
struct SpecialTokenName {
  const char* transformers;
  const char* gguf;
};

constexpr std::array<SpecialTokenName, 4> kSpecialTokenNames = {
    {{"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}}};

/// Whether under this general.name llama.cpp lets added tokens absorb the whitespace after them.
inline bool names_phi3(const std::string& name) {
  const std::string lower = lower_case(name);
  return lower.find("phi-3") != std::string::npos || lower.find("phi3") != std::string::npos;
}

/// The added tokens that absorb nothing even then.
constexpr std::array<std::string_view, 3> kUnstrippedPhi3Tokens = {"<unk>", "<s>", "<|endoftext|>"};

/// Adds the keys for the model's tokenizer, special tokens, chat templates and sampling, and general.name, on which
/// tokenizing depends. Refuses a tokenizer that llama.cpp cannot follow. `pre_tokenizer` may be empty.
void add_vocabulary(const Model& model, const std::string& pre_tokenizer, GgufSettings& settings);

/// The other way: tokenizer.json, tokenizer_config.json and generation_config.json.
SideFiles gguf_side_files(const Json& keys);

/// bos_token_id, eos_token_id and pad_token_id, for a config.
Json gguf_special_ids(const Json& keys);

}  // namespace chmc
