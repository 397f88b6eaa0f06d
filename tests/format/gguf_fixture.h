#pragma once

#include <gtest/gtest.h>

#include <string>

#include "base/files.h"
#include "format/format.h"
#include "format/gguf_presets.h"
#include "format/gguf_writer.h"
#include "format/open.h"
#include "grid/ggml_grid.h"
#include "model/forward.h"
#include "solver/sweep.h"
#include "support/errors.h"
#include "support/llama_cpp.h"
#include "support/logits.h"
#include "support/tiny_model.h"

namespace chmc::test {

/// With its matrices rounded to `type` or its fallback, or all dense if that is empty.
inline StoredModel stored_as(const Model& model, const std::string& type = "") {
  const auto codec = [type](const TensorSpec& tensor) {
    const std::string fitting =
        type.empty() || !is_gguf_matrix(tensor) ? "" : gguf_fallback_type(type, tensor.columns());
    return fitting.empty() ? std::string(kDenseCodec) : fitting;
  };
  const auto encode = [codec, read = model.read](const TensorSpec& tensor) {
    if (codec(tensor) == kDenseCodec) return encode_dense(read(tensor));
    return round_to_nearest(read(tensor).to(at::kFloat), *ggml_grid(codec(tensor), {.candidates = 1})).encoded;
  };
  return {.source = model, .tensor = encode, .codec = codec};
}

inline Tensor some_tokens(int64_t length = 24) { return (at::arange(length) * 37).remainder(256); }

inline Tensor our_logits(const Model& model, const Tensor& tokens = some_tokens()) {
  return all_logits(model, tokens.unsqueeze(0)).squeeze(0);
}

inline double relative_error(const Tensor& found, const Tensor& expected) {
  return to_number((found - expected).norm() / expected.norm());
}

class GgufTest : public testing::Test {
 protected:
  /// A tiny model whose config has these changes, given as JSON.
  Model tiny(const std::string& family = "llama", const std::string& changes = "{}", at::ScalarType type = at::kFloat) {
    Json config = tiny_config(family);
    config.update(Json::parse(changes));
    const fs::path path = folder / fmt::format("tiny-{}", ++models_);
    write_tiny_model(path, config, type);
    return open_folder(path, ModelParts::kEverything);
  }

  const fs::path& write(const Model& model, const std::string& type = "", const FormatOptions& options = {}) {
    gguf_format(options)->write(stored_as(model, type), file);
    return file;
  }

  TemporaryFolder folder;
  fs::path file = folder / "model.gguf";

 private:
  int models_ = 0;
};

}  // namespace chmc::test
