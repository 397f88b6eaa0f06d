#include "support/llama_cpp.h"

#include <array>

#include "base/check.h"

namespace chmc::test {
namespace {

/// Starts collecting llama.cpp's errors, and keeps it from printing anything.
const std::string& start_log() {
  static std::string errors;
  errors.clear();
  llama_log_set(
      [](ggml_log_level level, const char* text, void* /*user_data*/) {
        if (level == GGML_LOG_LEVEL_ERROR) errors += text;
      },
      nullptr);
  return errors;
}

}  // namespace

LlamaCpp::LlamaCpp(const std::filesystem::path& file) {
  const std::string& errors = start_log();
  llama_backend_init();
  static std::array<ggml_backend_dev_t, 1> no_devices{};
  llama_model_params params = llama_model_default_params();
  params.devices = no_devices.data();
  params.check_tensors = true;
  model_.reset(llama_model_load_from_file(file.c_str(), params));
  if (!model_) fail("llama.cpp does not load {}: {}", file.string(), errors);
}

std::string LlamaCpp::value(const std::string& key) const {
  std::array<char, 4096> text{};
  llama_model_meta_val_str(model(), key.c_str(), text.data(), text.size());
  return text.data();
}

std::vector<Token> LlamaCpp::encode(const std::string& text) const {
  std::vector<Token> tokens(text.size() + 8);
  tokens.resize(llama_tokenize(vocabulary(), text.data(), static_cast<int32_t>(text.size()), tokens.data(),
                               static_cast<int32_t>(tokens.size()), /*add_special=*/true, /*parse_special=*/true));
  return tokens;
}

std::string LlamaCpp::decode(const std::vector<Token>& tokens) const {
  std::string text(4096, '\0');
  text.resize(llama_detokenize(vocabulary(), tokens.data(), static_cast<int32_t>(tokens.size()), text.data(),
                               static_cast<int32_t>(text.size()), /*remove_special=*/true, /*unparse_special=*/true));
  return text;
}

Tensor LlamaCpp::logits(const Tensor& tokens) const {
  const std::string& errors = start_log();
  const auto length = static_cast<int32_t>(tokens.size(0));
  llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_batch = params.n_ubatch = length;
  params.n_threads = params.n_threads_batch = 1;
  params.type_k = params.type_v = GGML_TYPE_F32;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  const llama_context_ptr context(llama_init_from_model(model_.get(), params));
  const Tensor ids = tokens.to(at::kInt);
  std::vector<int8_t> wanted(length, 1);
  llama_batch batch = llama_batch_get_one(ids.data_ptr<int32_t>(), length);
  batch.logits = wanted.data();
  if (!context || llama_decode(context.get(), batch) != 0) fail("llama.cpp does not run the model: {}", errors);
  return at::from_blob(llama_get_logits(context.get()), {length, llama_vocab_n_tokens(vocabulary())}).clone();
}

void llama_quantize(const std::filesystem::path& from, const std::filesystem::path& to, llama_ftype preset) {
  const std::string& errors = start_log();
  llama_model_quantize_params params = llama_model_quantize_default_params();
  params.ftype = preset;
  params.nthread = 1;
  if (llama_model_quantize(from.c_str(), to.c_str(), &params) != 0) fail("llama.cpp does not quantize: {}", errors);
}

}  // namespace chmc::test
