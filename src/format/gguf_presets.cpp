#include "format/gguf_presets.h"

#include <ggml.h>

#include <algorithm>
#include <cmath>

#include "base/suggest.h"
#include "format/format.h"
#include "format/gguf_writer.h"
#include "grid/ggml_blocks.h"

namespace chmc {
namespace {

/// The blocks that a rule covers.
enum class Blocks : uint8_t {
  kAll,
  kFirstTwo,
  kFirstFour,
  kFirstSixteenth,
  kFirstEighth,
  kInner,         // all but the first and the last eighth
  kSpread,        // the first and the last eighth, and every third between
  kGroupedQuery,  // all, if four or more query heads share a key
};

struct Rule {
  Role role;
  Blocks blocks;
  ggml_type type;
};

struct Preset {
  std::string name;
  ggml_type type;
  std::vector<Rule> rules;  // the first that applies replaces `type`
};

const std::vector<Preset>& presets() {
  using enum Role;
  using enum Blocks;
  constexpr ggml_type k3 = GGML_TYPE_Q3_K;
  constexpr ggml_type k4 = GGML_TYPE_Q4_K;
  constexpr ggml_type k5 = GGML_TYPE_Q5_K;
  constexpr ggml_type k6 = GGML_TYPE_Q6_K;
  constexpr ggml_type kXxs = GGML_TYPE_IQ3_XXS;
  // clang-format off
  static const std::vector<Preset> all = {
      {"Q2_K_S", GGML_TYPE_Q2_K, {{kValue, kGroupedQuery, k4}, {kDown, kFirstEighth, k4}}},
      {"IQ3_XS", GGML_TYPE_IQ3_S, {{kValue, kGroupedQuery, k4}, {kQuery, kAll, kXxs}, {kKey, kAll, kXxs},
                                   {kGate, kInner, kXxs}, {kUp, kInner, kXxs}, {kGateUp, kInner, kXxs}}},
      {"Q3_K_S", k3, {}},
      {"IQ3_S", GGML_TYPE_IQ3_S, {{kValue, kGroupedQuery, k4}}},
      {"IQ3_M", GGML_TYPE_IQ3_S, {{kValue, kAll, k4}, {kAttentionOutput, kAll, k4}, {kDown, kFirstEighth, k4}}},
      {"Q3_K_M", k3, {{kValue, kFirstTwo, k5}, {kValue, kAll, k4}, {kAttentionOutput, kAll, k4},
                      {kDown, kFirstSixteenth, k5}, {kDown, kAll, k4}}},
      {"Q3_K_L", k3, {{kValue, kAll, k5}, {kAttentionOutput, kAll, k5}, {kDown, kAll, k5}}},
      {"Q4_K_S", k4, {{kValue, kFirstFour, k5}, {kDown, kFirstEighth, k5}}},
      {"Q4_K_M", k4, {{kValue, kSpread, k6}, {kDown, kSpread, k6}}},
      {"Q5_K_S", k5, {}},
      {"Q5_K_M", k5, {{kValue, kSpread, k6}, {kDown, kSpread, k6}}},
  };
  // clang-format on
  return all;
}

bool covers(Blocks blocks, int64_t block, const Architecture& architecture) {
  const int64_t count = architecture.blocks();
  const bool inner = block >= count / 8 && block < 7 * count / 8;
  switch (blocks) {
    case Blocks::kFirstTwo:
      return block < 2;
    case Blocks::kFirstFour:
      return block < 4;
    case Blocks::kFirstSixteenth:
      return block < count / 16;
    case Blocks::kFirstEighth:
      return block < count / 8;
    case Blocks::kInner:
      return inner;
    case Blocks::kSpread:
      return !inner || (block - count / 8) % 3 == 2;
    case Blocks::kGroupedQuery:
      return architecture.heads >= 4 * architecture.key_value_heads;
    case Blocks::kAll:
      break;
  }
  return true;
}

bool fits(ggml_type type, int64_t columns) { return columns % ggml_blck_size(type) == 0; }

double bits(ggml_type type) {
  return 8.0 * static_cast<double>(ggml_type_size(type)) / static_cast<double>(ggml_blck_size(type));
}

ggml_type wanted_type(const Preset& preset, const Architecture& architecture, const TensorSpec& matrix) {
  if (matrix.name == architecture.head_matrix().name) return GGML_TYPE_Q6_K;
  const Role role = matrix.role == Role::kQueryKeyValue ? Role::kValue : matrix.role;
  const auto rule = std::ranges::find_if(preset.rules, [&](const Rule& candidate) {
    return candidate.role == role && covers(candidate.blocks, matrix.block, architecture);
  });
  return rule == preset.rules.end() ? preset.type : rule->type;
}

/// A type of the size that llama-quantize takes for rows that are not whole superblocks.
ggml_type narrow_type(ggml_type wanted, int64_t columns) {
  if (!fits(GGML_TYPE_Q8_0, columns)) return GGML_TYPE_F16;
  if (wanted == GGML_TYPE_Q6_K) return GGML_TYPE_Q8_0;
  if (wanted == GGML_TYPE_Q5_K) return GGML_TYPE_Q5_1;
  return wanted == GGML_TYPE_Q4_K ? GGML_TYPE_Q5_0 : GGML_TYPE_Q4_0;
}

}  // namespace

std::vector<std::string> gguf_preset_names() {
  std::vector<std::string> names;
  for (const Preset& preset : presets()) names.push_back(preset.name);
  return names;
}

int64_t gguf_preset_bytes(const Model& model, const std::string& preset) {
  const auto found =
      std::ranges::find(presets(), lower_case(preset), [](const Preset& known) { return lower_case(known.name); });
  if (found == presets().end()) refuse_unknown("preset", preset, gguf_preset_names());
  const std::unique_ptr<Format> format = gguf_format({});
  int64_t total = format->overhead_bytes(model);
  for (const TensorSpec& tensor : model.architecture.tensors()) {
    if (!is_gguf_matrix(tensor)) {
      total += format->dense_bytes(model, tensor);
      continue;
    }
    ggml_type type = wanted_type(*found, model.architecture, tensor);
    if (!fits(type, tensor.columns())) type = narrow_type(type, tensor.columns());
    total += tensor.rows() * static_cast<int64_t>(ggml_row_size(type, tensor.columns()));
  }
  return total;
}

std::string gguf_fallback_type(const std::string& type, int64_t columns) {
  const GgmlBlockType& wanted = ggml_block_type(type);
  if (fits(wanted.id, columns)) return std::string(wanted.name);
  const auto distance = [&](const GgmlBlockType& other) { return std::abs(bits(other.id) - bits(wanted.id)); };
  const GgmlBlockType* nearest = nullptr;
  for (const GgmlBlockType& other : ggml_block_types()) {
    if (fits(other.id, columns) && (nearest == nullptr || distance(other) < distance(*nearest))) nearest = &other;
  }
  return nearest == nullptr ? "" : std::string(nearest->name);
}

}  // namespace chmc
