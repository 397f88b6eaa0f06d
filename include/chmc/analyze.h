#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "chmc/runtime.h"

namespace chmc {

struct AnalyzeOptions {
  std::string model;                     // a folder, a .gguf or .chmc file, or a Hugging Face id
  std::string compressed;                // a compressed copy of it, likewise; may be empty
  std::string output;                    // the HTML page
  std::vector<std::string> instruments;  // empty for all that the given models allow
  std::string text;                      // "-" for standard input; empty for the test split of WikiText-2
  std::string field;                     // of records
  int64_t tokens = 2048;                 // from the start of the text
  bool force = false;
  Runtime runtime;
};

/// What one instrument found, in a sentence.
struct Finding {
  std::string instrument;
  std::string sentence;
};

struct Analysis {
  std::string output;
  std::vector<Finding> findings;
  std::string json;  // every figure: an object with a key for each instrument, as docs/analyze.md describes
};

/// Runs the instruments of the CHMC study, and writes a page that shows their results.
Analysis analyze(const AnalyzeOptions& options);

}  // namespace chmc
