#include "format/gguf_writer.h"

#include <c10/util/accumulate.h>
#include <llama.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/check.h"
#include "base/files.h"
#include "base/progress.h"
#include "format/gguf_file.h"
#include "format/gguf_header.h"
#include "format/gguf_names.h"
#include "grid/ggml_blocks.h"

namespace chmc {
namespace {

constexpr const char* kRecordKey = "chmc.record";
constexpr const char* kFileTypeKey = "general.file_type";

/// The most that a shard adds: the fixed fields of a header (24), the three split keys (82) and padding.
constexpr int64_t kShardBytes = 24 + 82 + kGgufAlignment;

int64_t padded(int64_t bytes) { return ceil_divide(bytes, kGgufAlignment) * kGgufAlignment; }

int64_t count(const GgufTensor& tensor) { return c10::multiply_integers(tensor.shape); }

int64_t stored_bytes(const GgufTensor& tensor, ggml_type type) {
  return static_cast<int64_t>(ggml_row_size(type, count(tensor)));
}

/// Its name, shape, type and offset in the header.
int64_t entry_bytes(const GgufTensor& tensor) { return 24 + std::ssize(tensor.name) + 8 * std::ssize(tensor.shape); }

/// Those of the model, and then the rope divisors, which have no parts.
std::vector<GgufTensor> all_tensors(const Architecture& architecture, const GgufSettings& settings) {
  std::vector<GgufTensor> tensors = gguf_tensors(architecture);
  for (const auto& [name, values] : settings.rope_divisors) tensors.push_back({name, {std::ssize(values)}, {}});
  return tensors;
}

bool is_matrix(const GgufTensor& tensor) { return !tensor.parts.empty() && is_gguf_matrix(tensor.parts.front()); }

void add_general_keys(Json& keys, const std::string& record) {
  keys.update({{"general.type", "model"}, {"general.quantization_version", GGML_QNT_VERSION}, {kFileTypeKey, 0}});
  if (!record.empty()) keys[kRecordKey] = record;
}

/// The label of a file whose weights mostly have this type.
llama_ftype file_type(ggml_type type) {
  static const std::map<ggml_type, llama_ftype> labels = {
      {GGML_TYPE_F32, LLAMA_FTYPE_ALL_F32},          {GGML_TYPE_F16, LLAMA_FTYPE_MOSTLY_F16},
      {GGML_TYPE_BF16, LLAMA_FTYPE_MOSTLY_BF16},     {GGML_TYPE_Q2_K, LLAMA_FTYPE_MOSTLY_Q2_K},
      {GGML_TYPE_Q3_K, LLAMA_FTYPE_MOSTLY_Q3_K_M},   {GGML_TYPE_IQ4_XS, LLAMA_FTYPE_MOSTLY_IQ4_XS},
      {GGML_TYPE_IQ4_NL, LLAMA_FTYPE_MOSTLY_IQ4_NL}, {GGML_TYPE_Q4_0, LLAMA_FTYPE_MOSTLY_Q4_0},
      {GGML_TYPE_Q4_K, LLAMA_FTYPE_MOSTLY_Q4_K_M},   {GGML_TYPE_Q4_1, LLAMA_FTYPE_MOSTLY_Q4_1},
      {GGML_TYPE_Q5_0, LLAMA_FTYPE_MOSTLY_Q5_0},     {GGML_TYPE_Q5_K, LLAMA_FTYPE_MOSTLY_Q5_K_M},
      {GGML_TYPE_Q5_1, LLAMA_FTYPE_MOSTLY_Q5_1},     {GGML_TYPE_Q6_K, LLAMA_FTYPE_MOSTLY_Q6_K},
      {GGML_TYPE_Q8_0, LLAMA_FTYPE_MOSTLY_Q8_0},
  };
  return labels.at(type);
}

/// A tensor, or one expert of a stack, as the file holds it.
struct StoredRows {
  ggml_type type;
  Tensor bytes;  // contiguous
};

class Writer {
 public:
  Writer(const StoredModel& model, GgufSettings settings)
      : model_(&model),
        settings_(std::move(settings)),
        tensors_(all_tensors(model.source.architecture, settings_)),
        progress_("Writing", std::ssize(tensors_)) {
    add_general_keys(settings_.keys, model.record.is_null() ? "" : json_line(model.record));
  }

  int64_t write(const fs::path& path, int64_t split_bytes) {
    const std::vector<int64_t> starts = shard_starts(split_bytes);
    const int64_t shards = std::ssize(starts) - 1;
    int64_t total = 0;
    // The first shard comes last, because its keys say which type the weights mostly have.
    for (int64_t shard = shards - 1; shard >= 0; --shard) {
      GgufHeader header(shard == 0 ? settings_.keys : Json::object());
      if (shards > 1) header.mark_shard(shard, shards, std::ssize(tensors_));
      OutputFile file(shards > 1 ? gguf_shard_path(path, shard, shards) : path);
      write_tensors(std::span(tensors_).subspan(starts[shard], starts[shard + 1] - starts[shard]), header, file);
      if (shard == 0) header.set(kFileTypeKey, file_type(main_type()));
      const std::string bytes = header.bytes();
      file.write_at(0, bytes.data(), std::ssize(bytes));
      total += file.size();
      file.commit();
    }
    return total;
  }

 private:
  StoredRows stored_rows(const TensorSpec& part) const {
    const Encoded encoded = model_->tensor(part);
    const Architecture& architecture = model_->source.architecture;
    if (encoded.codec != kDenseCodec) {
      const Tensor blocks = convert_tensor(architecture, part, encoded.parts.at("blocks"), Direction::kToGguf);
      return {ggml_block_type(encoded.codec).id, blocks.contiguous()};
    }
    const Tensor values = convert_tensor(architecture, part, encoded.parts.at("values"), Direction::kToGguf);
    const ggml_type type = is_gguf_matrix(part) ? ggml_float_type(values.scalar_type()) : GGML_TYPE_F32;
    return {type, values.to(torch_float_type(type).value_or(at::kFloat)).contiguous()};
  }

  StoredRows stored_rows(const GgufTensor& tensor, size_t part) const {
    if (!tensor.parts.empty()) return stored_rows(tensor.parts[part]);
    return {GGML_TYPE_F32, at::tensor(settings_.rope_divisors.at(tensor.name)).to(at::kFloat)};
  }

  /// Only a dense matrix has to be read for this.
  ggml_type stored_type(const GgufTensor& tensor) const {
    if (!is_matrix(tensor)) return GGML_TYPE_F32;
    const std::string codec = model_->codec(tensor.parts.front());
    return codec == kDenseCodec ? stored_rows(tensor, 0).type : ggml_block_type(codec).id;
  }

  /// The first tensor of each shard, and then the number of tensors. The first shard may hold only the keys.
  std::vector<int64_t> shard_starts(int64_t split_bytes) const {
    std::vector<int64_t> starts = {0};
    if (split_bytes > 0) {
      int64_t filled = GgufHeader(settings_.keys).size() + kShardBytes;
      for (int64_t i = 0; i < std::ssize(tensors_); ++i) {
        const int64_t bytes = entry_bytes(tensors_[i]) + padded(stored_bytes(tensors_[i], stored_type(tensors_[i])));
        if (filled + bytes > split_bytes) {
          starts.push_back(i);
          filled = kShardBytes;
        }
        filled += bytes;
      }
    }
    starts.push_back(std::ssize(tensors_));
    return starts;
  }

  /// Leaves room for the header.
  void write_tensors(std::span<const GgufTensor> tensors, GgufHeader& header, OutputFile& file) {
    for (const GgufTensor& tensor : tensors) header.add_tensor(tensor.name, tensor.shape);
    file.append(std::string(header.size(), '\0'));
    for (const GgufTensor& tensor : tensors) {
      const ggml_type type = write_tensor(tensor, file);
      file.append(std::string(padded(file.size()) - file.size(), '\0'));
      header.set_type(tensor.name, type);
      if (is_matrix(tensor) && tensor.parts.front().is_block_matrix()) weights_[type] += count(tensor);
      progress_.advance();
    }
  }

  ggml_type write_tensor(const GgufTensor& tensor, OutputFile& file) const {
    const size_t parts = std::max<size_t>(tensor.parts.size(), 1);
    ggml_type type = GGML_TYPE_F32;
    for (size_t part = 0; part < parts; ++part) {
      const StoredRows rows = stored_rows(tensor, part);
      const auto bytes = static_cast<int64_t>(rows.bytes.nbytes());
      if (part > 0 && rows.type != type) refuse("the experts of {} must all have one type", tensor.name);
      type = rows.type;
      if (tensor.shape.back() % ggml_blck_size(type) != 0 ||
          bytes * static_cast<int64_t>(parts) != stored_bytes(tensor, type)) {
        fail("the {} rows of {} do not fit its shape", ggml_type_name(type), tensor.name);
      }
      if (!ggml_validate_row_data(type, rows.bytes.data_ptr(), bytes)) {
        refuse("{} holds values that are not finite in {}", tensor.name, ggml_type_name(type));
      }
      file.append(rows.bytes.data_ptr(), bytes);
    }
    return type;
  }

  ggml_type main_type() const {
    return std::ranges::max_element(weights_, {}, [](const auto& entry) { return entry.second; })->first;
  }

  const StoredModel* model_;
  GgufSettings settings_;
  std::vector<GgufTensor> tensors_;
  std::map<ggml_type, int64_t> weights_;  // of the block matrices written so far
  Progress progress_;
};

/// The most that follows the tensor up to the next multiple of the alignment, whatever its type.
int64_t padding_bound(const GgufTensor& tensor) {
  const auto padding = [&](ggml_type type) { return padded(stored_bytes(tensor, type)) - stored_bytes(tensor, type); };
  int64_t most = padding(GGML_TYPE_F32);
  if (!is_matrix(tensor)) return most;
  for (const GgmlBlockType& type : ggml_block_types()) {
    if (tensor.shape.back() % ggml_blck_size(type.id) == 0) most = std::max(most, padding(type.id));
  }
  return std::max(most, padding(GGML_TYPE_F16));
}

}  // namespace

int64_t write_gguf(const StoredModel& model, GgufSettings settings, const fs::path& path, int64_t split_bytes) {
  return Writer(model, std::move(settings)).write(path, split_bytes);
}

int64_t gguf_overhead_bytes(const Architecture& architecture, GgufSettings settings, int64_t split_bytes) {
  add_general_keys(settings.keys, std::string(kMaxRecordBytes, ' '));
  GgufHeader header(settings.keys);
  const std::vector<GgufTensor> tensors = all_tensors(architecture, settings);
  int64_t overhead = 0;
  int64_t widest = 0;  // the tensors in F32
  for (const GgufTensor& tensor : tensors) {
    header.add_tensor(tensor.name, tensor.shape);
    overhead += padding_bound(tensor) + (tensor.parts.empty() ? stored_bytes(tensor, GGML_TYPE_F32) : 0);
    widest += stored_bytes(tensor, GGML_TYPE_F32);
  }
  overhead += header.size();
  if (split_bytes == 0) return overhead;
  // What any two neighbouring shards hold would not have fitted in one.
  const int64_t room = std::max<int64_t>(split_bytes - kShardBytes, 1);
  return overhead + kShardBytes * std::min(std::ssize(tensors) + 1, 2 * ceil_divide(overhead + widest, room));
}

}  // namespace chmc
