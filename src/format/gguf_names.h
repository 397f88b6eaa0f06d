#pragma once

#include <ggml.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "model/architecture.h"

namespace chmc {

/// A family of transformers, and what llama.cpp fixes in its code for it.
struct GgufFamily {
  std::string_view model_type;
  std::string_view class_name;
  std::string_view name;          // general.architecture
  bool paired_rope = false;       // rope turns neighbouring dimensions, so the rows of q and k are reordered
  bool square_attention = false;  // the heads must add up to the hidden size
  bool always_tied = false;
  int window_period = 0;      // by default, the last block of this many has no sliding window; 0 if none ever has one
  int wide_scale_blocks = 0;  // with this many blocks, scores are scaled by hidden / heads and not by the head's width

  /// What llama.cpp divides scores by, squared.
  double score_divisor(int64_t blocks, int64_t hidden, int64_t heads, int64_t head_width) const {
    return static_cast<double>(blocks == wide_scale_blocks ? hidden / heads : head_width);  // NOLINT: rounds as it does
  }
};

/// Both refuse a family that we do not map.
const GgufFamily& gguf_family(const Architecture& architecture);
const GgufFamily& gguf_family(const std::string& name, bool experts);

/// Whether this is the general.architecture of a family that we map.
bool is_gguf_family(std::string_view name);

/// Such as blk.0.attn_q.weight. The experts of one stack share a name.
std::string gguf_tensor_name(const TensorSpec& tensor);

/// A tensor of a GGUF file.
struct GgufTensor {
  std::string name;
  std::vector<int64_t> shape;     // slowest dimension first
  std::vector<TensorSpec> parts;  // one, or the experts of a stack
};

/// In model order.
std::vector<GgufTensor> gguf_tensors(const Architecture& architecture);

/// Nothing for a type other than F32, F16 and BF16.
std::optional<at::ScalarType> torch_float_type(ggml_type type);
ggml_type ggml_float_type(at::ScalarType type);

enum class Direction : uint8_t { kToGguf, kFromGguf };

/// Reorders the rows of q and k, which may be encoded, and shifts the weights of norms that add one to them.
Tensor convert_tensor(const Architecture& architecture, const TensorSpec& tensor, const Tensor& rows,
                      Direction direction);

}  // namespace chmc
