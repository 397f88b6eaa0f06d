#pragma once

#include <llama-cpp.h>

#include <filesystem>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "text/tokenizer.h"

namespace chmc::test {

/// A GGUF file loaded by the real llama.cpp, on one thread of the CPU. Throws with its log if it does not load.
class LlamaCpp {
 public:
  explicit LlamaCpp(const std::filesystem::path& file);

  const llama_model* model() const { return model_.get(); }
  const llama_vocab* vocabulary() const { return llama_model_get_vocab(model_.get()); }
  /// Empty if the key is missing.
  std::string value(const std::string& key) const;
  /// With BOS where the file asks for it.
  std::vector<Token> encode(const std::string& text) const;
  std::string decode(const std::vector<Token>& tokens) const;
  /// [length] int64 to [length, vocabulary].
  Tensor logits(const Tensor& tokens) const;

 private:
  llama_model_ptr model_;
};

/// What llama-quantize does.
void llama_quantize(const std::filesystem::path& from, const std::filesystem::path& to, llama_ftype preset);

}  // namespace chmc::test
