#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "chmc/runtime.h"

namespace chmc {

/// A mean over tokens, with its standard error.
struct Estimate {
  double value = 0;
  double error = 0;
};

/// A model beside a reference, on the same tokens.
struct Comparison {
  Estimate reference_perplexity;
  Estimate perplexity_ratio;
  Estimate kl;        // from the reference, in nats a token
  Estimate same_top;  // the share of tokens at which both find the same one likeliest
};

struct Evaluation {
  Estimate perplexity;
  int64_t tokens = 0;  // scored
  std::optional<Comparison> comparison;
};

/// A text to score, and how to cut it into windows.
struct TextOptions {
  std::string file;                  // "-" for standard input; empty for the test split of WikiText-2
  std::string field;                 // of records
  std::string protocol = "default";  // default, gptq, study or llama.cpp
  std::optional<int64_t> window;     // each of these overrides the protocol
  std::optional<int64_t> stride;
  std::optional<int64_t> max_tokens;
};

struct EvaluateOptions {
  std::string model;  // a folder, a .gguf or .chmc file, or a Hugging Face id
  std::string reference;
  TextOptions text;
  Runtime runtime;
};

/// Throws InputError for bad options or files, and Error for other failures; so do all jobs.
Evaluation evaluate(const EvaluateOptions& options);

}  // namespace chmc
