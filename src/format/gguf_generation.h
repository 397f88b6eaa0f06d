#pragma once
// The keys that steer generation: special tokens, chat templates and sampling.

#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "format/gguf_settings.h"
#include "format/gguf_tokens.h"
#include "model/model.h"

namespace chmc {

/// Settings as transformers names them, and as GGUF does.
using NamePair = std::pair<const char*, const char*>;

/// Both go on with _token or _token_id.
constexpr std::array<NamePair, 6> kSpecialTokenNames = {
    {{"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}, {"sep", "seperator"}, {"mask", "mask"}}};

/// In generation_config.json, and under general.sampling.
constexpr std::array<NamePair, 5> kSamplingNames = {{{"top_k", "top_k"},
                                                     {"top_p", "top_p"},
                                                     {"min_p", "min_p"},
                                                     {"temperature", "temp"},
                                                     {"repetition_penalty", "penalty_repeat"}}};

/// The special tokens at which llama.cpp stops.
constexpr std::array<const char*, 3> kStopNames = {"eos", "eot", "eom"};

/// llama.cpp also stops at these by their text, so files often name none of them.
constexpr auto kEndsOfTurn =
    std::to_array<std::string_view>({"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>"});

/// `bos` is the token that the tokenizer puts before a text. The keys of the vocabulary must be there.
void add_generation_keys(const Model& model, const TokenList& tokens, std::optional<Token> bos, GgufSettings& settings);

}  // namespace chmc
