#include "model/rope_settings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/check.h"

namespace chmc {
namespace {

/// The object that holds the parameters of this type of block.
Settings rope_object(const Family& family, const Settings& config, bool sliding) {
  const bool has_scaling = !config.object("rope_scaling").keys().empty();
  const bool scaling_applies = has_scaling && !(family.local_rope && sliding);
  Settings object = config.object(scaling_applies ? "rope_scaling" : "rope_parameters");
  const bool by_layer_type = object.has("full_attention") || object.has("sliding_attention");
  if (by_layer_type) return object.object(sliding ? "sliding_attention" : "full_attention");
  if (family.local_rope && !object.keys().empty() && (!scaling_applies || config.has("rope_parameters"))) {
    config.reject("rope_parameters", "keyed by full_attention and sliding_attention, with no rope_scaling beside it");
  }
  return object;
}

void check_keys(const Settings& object) {
  // The last two occur in published configs, and transformers ignores them.
  static const std::set<std::string> kKnown{"rope_type",        "type",
                                            "rope_theta",       "partial_rotary_factor",
                                            "factor",           "original_max_position_embeddings",
                                            "attention_factor", "mscale",
                                            "mscale_all_dim",   "beta_fast",
                                            "beta_slow",        "truncate",
                                            "low_freq_factor",  "high_freq_factor",
                                            "short_factor",     "long_factor",
                                            "finetuned",        "attn_factor"};
  for (const std::string& key : object.keys()) {
    if (object.has(key) && !kKnown.contains(key)) object.unsupported(key);
  }
}

RopeKind read_kind(const Family& family, const Settings& object) {
  static const std::map<std::string, RopeKind> kKinds{
      {"default", RopeKind::kDefault}, {"linear", RopeKind::kLinear},     {"llama3", RopeKind::kLlama3},
      {"yarn", RopeKind::kYarn},       {"longrope", RopeKind::kLongRope}, {"dynamic", RopeKind::kDynamic}};
  const std::string key = object.has("rope_type") ? "rope_type" : "type";
  const std::string name = object.has(key) ? object.text(key) : "default";
  if (family.yarn_means_longrope && (name == "yarn" || name == "su")) return RopeKind::kLongRope;
  if (!kKinds.contains(name)) object.unsupported(key);
  return kKinds.at(name);
}

int64_t read_dimensions(const Family& family, const Settings& config, const Settings& object, int64_t head_width) {
  const std::string key = "partial_rotary_factor";
  const Settings& holder = object.has(key) ? object : config;
  const double share = holder.positive_or(key, 1);
  if (share > 1 || (share < 1 && !family.partial_rope)) holder.unsupported(key);
  const auto dimensions = static_cast<int64_t>(static_cast<double>(head_width) * share);
  if (dimensions < 4 || dimensions % 2 != 0) {
    refuse("config.json: rope needs an even number of dimensions, 4 or more, but head_dim gives it {}", dimensions);
  }
  return dimensions;
}

void read_llama3(const Settings& object, Rope& rope) {
  rope.factor = object.positive("factor");
  rope.low_frequency_factor = object.positive("low_freq_factor");
  rope.high_frequency_factor = object.positive("high_freq_factor");
  if (rope.high_frequency_factor <= rope.low_frequency_factor) {
    object.reject("high_freq_factor", "above low_freq_factor");
  }
}

void read_yarn(const Settings& object, Rope& rope) {
  const auto is_set = [&](const char* key) { return object.has(key) && object.raw(key) != 0; };
  const auto gain = [&](double weight) { return 1 + (0.1 * weight * std::log(std::max(rope.factor, 1.0))); };
  const double usual = is_set("mscale") && is_set("mscale_all_dim")
                           ? gain(object.positive("mscale")) / gain(object.positive("mscale_all_dim"))
                           : gain(1);
  rope.amplitude = object.positive_or("attention_factor", usual);
  if (is_set("beta_fast")) rope.beta_fast = object.positive("beta_fast");
  if (is_set("beta_slow")) rope.beta_slow = object.positive("beta_slow");
  rope.truncate = object.flag("truncate", true);
}

std::vector<double> read_pair_factors(const Settings& object, const std::string& key, int64_t pairs) {
  const Settings list = object.list(key, pairs);
  if (std::ssize(object.raw(key)) != pairs) object.reject(key, fmt::format("a list of {} items", pairs));
  std::vector<double> factors(pairs);
  for (int64_t pair = 0; pair < pairs; ++pair) factors[pair] = list.positive(std::to_string(pair));
  return factors;
}

void read_longrope(const Settings& object, Rope& rope) {
  rope.short_factors = read_pair_factors(object, "short_factor", rope.dimensions / 2);
  rope.long_factors = read_pair_factors(object, "long_factor", rope.dimensions / 2);
  const double growth = std::log(std::max(rope.factor, 1.0)) / std::log(static_cast<double>(rope.original_positions));
  rope.amplitude = object.positive_or("attention_factor", std::sqrt(1 + growth));
}

void read_scaling(const Family& family, const Settings& config, const Settings& object, Rope& rope) {
  const int64_t positions = config.integer("max_position_embeddings", 2, kMaxPositions);
  if (rope.kind == RopeKind::kLinear || rope.kind == RopeKind::kDynamic) {
    rope.factor = object.positive("factor");
    if (rope.kind == RopeKind::kDynamic) rope.original_positions = positions;
    return;
  }
  const std::string key = "original_max_position_embeddings";
  // A value at the top overrides a lone rope's, but not those of ropes by layer type.
  const Settings& holder = config.has(key) && !family.local_rope ? config : object;
  rope.original_positions = holder.has(key) ? holder.integer(key, 2, kMaxPositions) : positions;
  rope.factor =
      object.positive_or("factor", static_cast<double>(positions) / static_cast<double>(rope.original_positions));
  if (rope.kind == RopeKind::kLlama3) read_llama3(object, rope);
  if (rope.kind == RopeKind::kYarn) read_yarn(object, rope);
  if (rope.kind == RopeKind::kLongRope) read_longrope(object, rope);
}

}  // namespace

Rope read_rope(const Family& family, const Settings& config, int64_t head_width, bool sliding) {
  const Settings object = rope_object(family, config, sliding);
  Rope rope{.kind = read_kind(family, object), .dimensions = read_dimensions(family, config, object, head_width)};
  check_keys(object);
  const bool own_base = object.has("rope_theta");
  const std::string base_key = !own_base && family.local_rope && sliding ? "rope_local_base_freq" : "rope_theta";
  const Settings& holder = own_base ? object : config;
  rope.base = holder.positive(base_key);
  if (rope.base <= 1) holder.reject(base_key, "above 1");
  if (rope.kind != RopeKind::kDefault) read_scaling(family, config, object, rope);
  return rope;
}

}  // namespace chmc
