// The grids and ties that transformers and vLLM can load from a folder.

#include <memory>
#include <string>
#include <vector>

#include "base/check.h"
#include "base/files.h"
#include "format/compressed_writer.h"
#include "format/folder_card.h"
#include "format/folder_writer.h"
#include "format/format.h"
#include "grid/int_grid.h"

namespace chmc {
namespace {

constexpr int64_t kDefaultShardBytes = 5'000'000'000;

class FolderFormat final : public Format {
 public:
  explicit FolderFormat(const FormatOptions& options)
      : gpus_(options.tensor_parallel),
        rules_{.most_bytes = options.split_bytes > 0 ? options.split_bytes : kDefaultShardBytes,
               .zero_points = options.zero_points} {}

  void check(const Model& model) const override {
    const Architecture& architecture = model.architecture;
    if (architecture.sublayers.front().outputs.front().weight.transposed) {
      refuse("compressed-tensors cannot pack the Conv1D layers of {}; write a .gguf or .chmc file",
             architecture.family);
    }
    const int64_t shared = architecture.key_value_heads;
    if (gpus_ < 1 || architecture.heads % gpus_ != 0 || (shared % gpus_ != 0 && gpus_ % shared != 0)) {
      refuse("--tensor-parallel {} cannot split {} attention heads with {} key-value heads", gpus_, architecture.heads,
             shared);
    }
    for (const SublayerSpec& sublayer : architecture.sublayers) {
      const TensorSpec& output = sublayer.outputs.front().weight;
      if (output.columns() % gpus_ != 0) {
        refuse("--tensor-parallel {} cannot split the {} inputs of {}", gpus_, output.columns(), output.module());
      }
    }
  }

  // What vLLM's Marlin kernels take. Its kernels for experts need groups, and transformers reads no zero points for
  // them.
  std::vector<std::string> menu(const Architecture& architecture, const TensorSpec& matrix) const override {
    std::vector<std::string> grids;
    if (!matrix.is_block_matrix() && matrix.role != Role::kHead) return grids;
    for (const int bits : {4, 8}) {
      const std::string_view suffix = rules_.zero_points && bits == 4 && matrix.expert < 0 ? kZeroPointSuffix : "";
      if (matrix.expert < 0) grids.push_back(fmt::format("int{}-row{}", bits, suffix));
      for (const int64_t group : {128, 64, 32}) {
        if (survives_split(architecture, matrix, group))
          grids.push_back(fmt::format("int{}-g{}{}", bits, group, suffix));
      }
    }
    return grids;
  }

  bool holds(const std::string& grid) const override { return scheme_of_grid(grid).has_value(); }

  // vLLM fuses q, k and v, and gate and up. transformers unpacks the experts of all blocks with one scheme.
  std::string tie(const TensorSpec& matrix) const override {
    const Role role = matrix.role;
    if (matrix.expert >= 0) return "experts";
    if (role == Role::kQuery || role == Role::kKey || role == Role::kValue) return fmt::format("{}.qkv", matrix.block);
    if (role == Role::kGate || role == Role::kUp) return fmt::format("{}.gate_up", matrix.block);
    return matrix.name;
  }

  int64_t dense_bytes(const Model& model, const TensorSpec& tensor) const override {
    return float_bytes(tensor, model.float_type);
  }

  int64_t overhead_bytes(const Model& model) const override {
    return folder_overhead_bytes(model.architecture, rules_);
  }

  int64_t write(const StoredModel& model, const fs::path& path) const override {
    const int64_t bytes = write_folder(model, path, rules_);
    annotate(model, path);
    return bytes;
  }

  void annotate(const StoredModel& model, const fs::path& path) const override {
    if (model.record.is_object()) write_model_card(model.record, path);
  }

 private:
  /// Tensor parallelism splits the inputs of a sublayer's last layer. An expert's three layers share one grid.
  bool survives_split(const Architecture& architecture, const TensorSpec& matrix, int64_t group) const {
    const bool is_output = matrix.role == Role::kAttentionOutput || matrix.role == Role::kDown;
    if (matrix.expert < 0) return matrix.columns() % (is_output ? group * gpus_ : group) == 0;
    const int64_t width = is_output ? matrix.columns() : matrix.rows();
    return architecture.hidden % group == 0 && width % (group * gpus_) == 0;
  }

  int64_t gpus_;
  ShardRules rules_;
};

}  // namespace

std::unique_ptr<Format> folder_format(const FormatOptions& options) { return std::make_unique<FolderFormat>(options); }

}  // namespace chmc
