#pragma once

#include <cstdint>
#include <string>

#include "chmc/runtime.h"

namespace chmc {

struct ExportOptions {
  std::string model;   // a folder, a .gguf or .chmc file, or a Hugging Face id
  std::string output;  // x.gguf, or else a dense folder
  std::string type;    // F32, F16, BF16 or, in GGUF, Q8_0; empty for the one that adds least error and still runs
  int64_t split_bytes = 0;
  std::string pre_tokenizer;
  bool force = false;
  Runtime runtime;
};

struct ExportResult {
  std::string output;  // with shards of GGUF, the first
  std::string type;
  int64_t file_bytes = 0;
};

ExportResult export_model(const ExportOptions& options);

}  // namespace chmc
