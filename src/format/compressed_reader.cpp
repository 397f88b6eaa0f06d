#include "format/compressed_reader.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "grid/bit_packing.h"
#include "model/settings.h"

namespace chmc {
namespace {

constexpr int64_t kMaxGroup = int64_t{1} << 20;

[[noreturn]] void refuse_quantized(const std::string& how) {
  refuse(
      "the model is already quantized ({:.80}), and of such folders only compressed-tensors {} integer weights can "
      "be read; start from the original model",
      how, kPackedFormat);
}

/// 0 for whole rows. Without a strategy, the group size implies one.
int64_t read_group(const Settings& weights) {
  const Json& strategy = weights.raw("strategy");
  if (strategy == "channel" || (strategy.is_null() && weights.raw("group_size") == -1)) return 0;
  if (strategy != "group" && !(strategy.is_null() && weights.has("group_size"))) weights.unsupported("strategy");
  return weights.integer("group_size", 1, kMaxGroup);
}

PackedScheme read_scheme(const Settings& group, const Json& default_format) {
  const Json& format = group.has("format") ? group.raw("format") : default_format;
  if (format != kPackedFormat) refuse_quantized("format " + format.dump());
  for (const char* key : {"input_activations", "output_activations"}) {
    if (group.has(key)) refuse_quantized(std::string("with ") + key);
  }
  const Settings weights = group.object("weights");
  if (weights.has("type") && weights.text("type") != "int") refuse_quantized("weights of type " + weights.text("type"));
  return {.bits = static_cast<int>(weights.count_or("num_bits", 8, 8)),
          .group = read_group(weights),
          .symmetric = weights.flag("symmetric", true)};
}

void check_weights_only(const Settings& settings) {
  for (const char* key : {"kv_cache_scheme", "transform_config", "moe_sparsity_config"}) {
    if (!settings.raw(key).empty()) refuse_quantized(std::string("with a ") + key);
  }
  const Settings sparsity = settings.object("sparsity_config");
  if (sparsity.has("format") && sparsity.text("format") != "dense") sparsity.unsupported("format");
  if (settings.has("quantization_status") && settings.text("quantization_status") != "compressed" &&
      settings.text("quantization_status") != "frozen") {
    settings.unsupported("quantization_status");
  }
}

}  // namespace

std::vector<PackedScheme> read_packed_schemes(const Json& config) {
  const Settings outer(config);
  if (outer.has("compression_config")) refuse_quantized("with a compression_config");
  if (!outer.has("quantization_config")) return {};
  const Settings settings = outer.object("quantization_config");
  if (const Json& method = settings.raw("quant_method"); method != "compressed-tensors") {
    refuse_quantized(method.is_null() ? "by a tool that gave no quant_method" : "quant_method " + method.dump());
  }
  check_weights_only(settings);
  // That release kept codes within words, which differs for the widths that do not divide 32.
  const bool padded_words = settings.has("version") && settings.text("version").starts_with("0.17");
  const Settings groups = settings.object("config_groups");
  std::vector<PackedScheme> schemes;
  for (const std::string& name : groups.keys()) {
    schemes.push_back(read_scheme(groups.object(name), settings.raw("format")));
    if (padded_words && 32 % schemes.back().bits != 0) {
      refuse("the {}-bit layout of compressed-tensors 0.17 is not supported; start from the original model",
             schemes.back().bits);
    }
  }
  return schemes;
}

// A layer's shapes tell its scheme, so the groups' targets, which are Python patterns, need not be matched.
PackedLayer::PackedLayer(const FolderShards& shards, std::string module, const TensorSpec& spec,
                         const std::vector<PackedScheme>& schemes)
    : module_(std::move(module)), rows_(spec.rows()), columns_(spec.columns()) {
  for (const PackedScheme& scheme : schemes) {
    if (!fits(shards, scheme)) continue;
    if (scheme_.bits != 0 && scheme_.bits != scheme.bits) {
      refuse("{}: layer {} is too narrow to tell {} bits from {}", shards.folder().string(), module_, scheme_.bits,
             scheme.bits);
    }
    if (scheme_.bits == 0 || !scheme.symmetric) scheme_ = scheme;
  }
  if (scheme_.bits == 0 || spec.transposed) {
    refuse("{}: the packed tensors of {} ({} by {}) fit none of the schemes in config.json", shards.folder().string(),
           module_, rows_, columns_);
  }
  shards.float_type(module_ + kScaleSuffix);
  if (shards.has(module_ + ".weight_g_idx")) shards.check_shape(module_ + ".weight_g_idx", {columns_});
}

bool PackedLayer::fits(const FolderShards& shards, const PackedScheme& scheme) const {
  if (scheme.group > 0 && columns_ % scheme.group != 0) return false;
  const int64_t groups = scheme.group > 0 ? columns_ / scheme.group : 1;
  const auto has_words = [&](const std::string& name, const std::vector<int64_t>& shape) {
    return shards.has(name) && shards.entry(name).type == "I32" && shards.entry(name).shape == shape;
  };
  return has_words(module_ + kPackedSuffix, {rows_, ceil_divide(columns_ * scheme.bits, 32)}) &&
         shards.entry(module_ + kScaleSuffix).shape == std::vector{rows_, groups} &&
         (scheme.symmetric || has_words(module_ + kZeroPointsSuffix, {ceil_divide(rows_ * scheme.bits, 32), groups}));
}

Tensor PackedLayer::group_of_each_column(const FolderShards& shards, int64_t groups) const {
  const std::string name = module_ + ".weight_g_idx";
  if (shards.has(name)) {
    const Tensor stored = shards.read(name).to(at::kLong);
    const auto [least, most] = std::ranges::minmax(elements<int64_t>(stored));
    if (least >= 0 && most < groups) return stored;
    // All -1 marks an order that was never set.
    if (least != -1 || most != -1) refuse("{}: {} names a group that does not exist", shards.folder().string(), name);
  }
  return at::arange(groups, at::kLong).repeat_interleave(columns_ / groups);
}

Tensor PackedLayer::read(const FolderShards& shards) const {
  const Tensor scales = shards.read(module_ + kScaleSuffix).to(at::kFloat);
  const Tensor group = group_of_each_column(shards, scales.size(1));
  // Codes and zero points are both stored plus 2^(bits - 1).
  Tensor values = unpack_bits(shards.read(module_ + kPackedSuffix), scheme_.bits, columns_).to(at::kFloat);
  if (scheme_.symmetric) {
    values -= 1 << (scheme_.bits - 1);
  } else {
    const Tensor words = shards.read(module_ + kZeroPointsSuffix).t().contiguous();
    values -= unpack_bits(words, scheme_.bits, rows_).t().index_select(1, group);
  }
  return values.mul_(scales.index_select(1, group));
}

}  // namespace chmc
