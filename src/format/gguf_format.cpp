#include <ggml.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/suggest.h"
#include "format/format.h"
#include "format/gguf_names.h"
#include "format/gguf_settings.h"
#include "format/gguf_vocabulary.h"
#include "format/gguf_writer.h"
#include "grid/ggml_grid.h"

namespace chmc {
namespace {

bool has_tokenizer(const Model& model) { return model.side_files.contains("tokenizer.json"); }

class GgufFormat final : public Format {
 public:
  explicit GgufFormat(FormatOptions options) : options_(std::move(options)) {}

  void check(const Model& model) const override {
    for (const std::string& warning : settings(model).warnings) spdlog::warn("{}", warning);
  }

  std::vector<std::string> menu(const Architecture& /*architecture*/, const TensorSpec& matrix) const override {
    // Left out are the types whose error another about matches, or beats, in no more bytes.
    if (matrix.columns() % ggml_blck_size(GGML_TYPE_Q4_K) == 0)
      return {"Q2_K", "Q3_K", "IQ4_XS", "Q4_K", "Q5_K", "Q6_K", "Q8_0"};
    if (matrix.columns() % ggml_blck_size(GGML_TYPE_Q8_0) == 0) return {"IQ4_NL", "Q4_1", "Q5_0", "Q5_1", "Q8_0"};
    return {};
  }

  bool holds(const std::string& grid) const override {
    return std::ranges::count(ggml_grid_names(), lower_case(grid), lower_case) > 0;
  }

  std::string tie(const TensorSpec& matrix) const override { return gguf_tensor_name(matrix); }

  std::optional<int64_t> first_token(const Model& model) const override {
    const GgufSettings all = settings(model);
    const Json id = all.keys.value("tokenizer.ggml.bos_token_id", Json());
    return all.keys.value("tokenizer.ggml.add_bos_token", false) && id.is_number() ? std::optional(id.get<int64_t>())
                                                                                   : std::nullopt;
  }

  int64_t dense_bytes(const Model& model, const TensorSpec& tensor) const override {
    return tensor.count() *
           static_cast<int64_t>(at::elementSize(is_gguf_matrix(tensor) ? model.float_type : at::kFloat));
  }

  /// A plan can be made from the config alone; the vocabulary is then not counted.
  int64_t overhead_bytes(const Model& model) const override {
    return gguf_overhead_bytes(model.architecture,
                               has_tokenizer(model) ? settings(model) : gguf_settings(model.architecture),
                               options_.split_bytes);
  }

  int64_t write(const StoredModel& model, const std::filesystem::path& path) const override {
    return write_gguf(model, settings(model.source), path, options_.split_bytes);
  }

 private:
  GgufSettings settings(const Model& model) const {
    GgufSettings all = gguf_settings(model.architecture);
    if (!has_tokenizer(model)) refuse("{} has no tokenizer.json, which a GGUF file is made from", model.name);
    add_vocabulary(model, options_.pre_tokenizer, all);
    return all;
  }

  FormatOptions options_;
};

}  // namespace

std::unique_ptr<Format> gguf_format(const FormatOptions& options) { return std::make_unique<GgufFormat>(options); }

}  // namespace chmc
