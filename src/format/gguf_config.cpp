#include "format/gguf_config.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/check.h"
#include "format/gguf_file.h"
#include "format/gguf_names.h"

namespace chmc {
namespace {

class ConfigBuilder {
 public:
  ConfigBuilder(const Json& keys, const std::string& name, const GgufContents& contents)
      : keys_(keys, name + "."),
        contents_(&contents),
        family_(&gguf_family(name, keys_.get<int64_t>("expert_count", 0) > 0)),
        blocks_(count("block_count")),
        hidden_(count("embedding_length")),
        heads_(count("attention.head_count")),
        head_width_(family_->square_attention ? hidden_ / heads_ : count("attention.key_length", hidden_ / heads_)),
        positions_(count("context_length")) {
    if (blocks_ > kMaxGgufCount) refuse("{} blocks are more than llama.cpp's limit of {}", blocks_, kMaxGgufCount);
    if (!keys_.get<bool>("attention.causal", true)) refuse("attention that is not causal is not supported");
  }

  Json build() const {
    Json config = {{"model_type", family_->model_type},
                   {"architectures", Json::array({family_->class_name})},
                   {"vocab_size", contents_->vocabulary},
                   {"tie_word_embeddings", family_->always_tied || !contents_->has("output.weight")}};
    if (family_->name == "gpt2") {
      config.update(gpt2());
      return config;
    }
    config.update(sizes());
    config.update(rope());
    config.update(particulars());
    if (family_->window_period > 0) config.update(gemma_attention());
    return config;
  }

 private:
  int64_t count(const std::string& key, std::optional<int64_t> fallback = std::nullopt) const {
    const auto value = keys_.get<int64_t>(key, fallback);
    if (value < 1 || !std::in_range<int32_t>(value)) refuse("{}.{} is {}", family_->name, key, value);
    return value;
  }

  double real(const std::string& key, std::optional<double> fallback = std::nullopt) const {
    const auto value = keys_.get<double>(key, fallback);
    if (!std::isfinite(value) || value < 0) refuse("{}.{} is {}", family_->name, key, value);
    return value;
  }

  Json gpt2() const {
    return {{"n_embd", hidden_},
            {"n_head", heads_},
            {"n_layer", blocks_},
            {"n_positions", positions_},
            {"n_inner", count("feed_forward_length")},
            {"activation_function", "gelu_new"},
            {"layer_norm_epsilon", real("attention.layer_norm_epsilon")}};
  }

  Json sizes() const {
    Json config = {{"hidden_size", hidden_},
                   {"num_hidden_layers", blocks_},
                   {"num_attention_heads", heads_},
                   {"num_key_value_heads", count("attention.head_count_kv", heads_)},
                   {"intermediate_size", count("feed_forward_length")},
                   {"max_position_embeddings", positions_},
                   {"rms_norm_eps", real("attention.layer_norm_rms_epsilon")}};
    if (!family_->square_attention) config["head_dim"] = head_width_;
    return config;
  }

  Json particulars() const {
    const std::string_view type = family_->model_type;
    if (type == "llama") {
      return {{"attention_bias", contents_->has("blk.0.attn_q.bias")},
              {"mlp_bias", contents_->has("blk.0.ffn_up.bias")}};
    }
    if (type == "mixtral") {
      return {{"num_local_experts", count("expert_count")}, {"num_experts_per_tok", count("expert_used_count")}};
    }
    if (type == "qwen3_moe") {
      const int64_t used = count("expert_used_count");
      return {{"num_experts", count("expert_count")},
              {"num_experts_per_tok", used},
              {"moe_intermediate_size", count("expert_feed_forward_length", count("feed_forward_length") / used)},
              {"norm_topk_prob", true}};
    }
    if (type == "gemma") return {{"hidden_act", "gelu_pytorch_tanh"}};
    if (type == "smollm3") return {{"no_rope_layer_interval", 4}};
    return Json::object();
  }

  Json gemma_attention() const {
    const bool second = family_->name == "gemma2";
    const auto window = keys_.get<int64_t>("attention.sliding_window", second ? 4096 : 0);
    const auto period = keys_.get<int64_t>("attention.sliding_window_pattern", family_->window_period);
    Json layers = Json::array();
    for (int64_t block = 0; block < blocks_; ++block) {
      const bool slides = window > 0 && (period <= 0 || (block + 1) % period != 0);
      layers.push_back(slides ? "sliding_attention" : "full_attention");
    }
    // Rope turns whole heads here, so its amplitude is a scale of the scores.
    const double divisor = family_->score_divisor(blocks_, hidden_, heads_, head_width_) /
                           std::pow(real("rope.scaling.attn_factor", 1), 4);
    const bool whole = std::abs(divisor - std::round(divisor)) < 1e-5 * divisor;
    const double logit_cap = real("final_logit_softcapping", second ? 30 : 0);
    Json config = {{"layer_types", layers},
                   {"sliding_window", window > 0 ? window : positions_},
                   {"hidden_activation", "gelu_pytorch_tanh"},
                   {"query_pre_attn_scalar", whole ? Json(std::llround(divisor)) : Json(divisor)},
                   {"attn_logit_softcapping", second ? Json(real("attn_logit_softcapping", 50)) : Json()},
                   {"final_logit_softcapping", logit_cap > 0 ? Json(logit_cap) : Json()}};
    if (!second) config["rope_local_base_freq"] = real("rope.freq_base_swa", 10000);
    return config;
  }

  Json rope() const {
    const int64_t original = count("rope.scaling.original_context_length", positions_);
    const int64_t dimensions = count("rope.dimension_count", head_width_);
    Json config = {{"rope_theta", real("rope.freq_base", 10000)}, {"rope_scaling", rope_scaling(dimensions, original)}};
    if (family_->name == "phi3") {
      // The product with the head's width is rounded down, so the share must not be.
      const double share = static_cast<double>(dimensions) / static_cast<double>(head_width_);
      const bool exact = static_cast<int64_t>(share * static_cast<double>(head_width_)) == dimensions;
      config["partial_rotary_factor"] = exact ? share : std::nextafter(share, 1.0);
      config["original_max_position_embeddings"] = original;
    } else if (dimensions != head_width_) {
      refuse("rope on only {} of a head's {} dimensions is not supported in {}", dimensions, head_width_,
             family_->name);
    }
    return config;
  }

  /// Those for short sequences and those for long ones, or two empty lists.
  std::pair<std::vector<double>, std::vector<double>> rope_divisors(const std::string& kind) const {
    if (family_->name == "phi3" || (family_->name == "llama" && kind == "longrope")) {
      return {contents_->divisors(kShortRopeDivisors), contents_->divisors(kLongRopeDivisors)};
    }
    if (family_->name != "llama") return {};
    const std::vector<double> divisors = contents_->divisors(kRopeDivisors);
    return {divisors, divisors};
  }

  Json rope_scaling(int64_t dimensions, int64_t original) const {
    const auto kind = keys_.get<std::string>("rope.scaling.type", "linear");
    const double given = real("rope.scaling.factor", real("rope.scale_linear", 1));
    const double factor = kind == "none" || given == 0 ? 1 : given;
    const double amplitude = family_->window_period > 0 ? 1 : real("rope.scaling.attn_factor", 1);
    const auto [short_divisors, long_divisors] = rope_divisors(kind);
    const bool divided = !short_divisors.empty() || !long_divisors.empty();
    const bool plain = kind == "none" || kind == "linear" || kind == "longrope";
    if (kind == "yarn" && !divided) {
      Json yarn = {{"rope_type", "yarn"}, {"factor", factor}, {"original_max_position_embeddings", original}};
      if (amplitude != 1) yarn["attention_factor"] = amplitude * yarn_amplitude(factor);
      return yarn;
    }
    if (plain && !divided && amplitude == 1) {
      return factor == 1 ? Json() : Json{{"rope_type", "linear"}, {"factor", factor}};
    }
    if (!plain || factor != 1 || std::ssize(short_divisors) != dimensions / 2 ||
        long_divisors.size() != short_divisors.size()) {
      refuse("rope scaling of type '{:.100}' with these factors is not supported", kind);
    }
    // A file keeps only the divisors of llama3 scaling. Longrope with the same list twice computes the same.
    return {{"rope_type", "longrope"},
            {"short_factor", short_divisors},
            {"long_factor", long_divisors},
            {"factor", std::max(1.0, static_cast<double>(positions_) / static_cast<double>(original))},
            {"attention_factor", amplitude},
            {"original_max_position_embeddings", original}};
  }

  GgufKeys keys_;
  const GgufContents* contents_;
  const GgufFamily* family_;
  int64_t blocks_;
  int64_t hidden_;
  int64_t heads_;
  int64_t head_width_;
  int64_t positions_;
};

}  // namespace

Json gguf_config(const Json& keys, const GgufContents& contents) {
  return ConfigBuilder(keys, GgufKeys(keys, "general.").get<std::string>("architecture"), contents).build();
}

}  // namespace chmc
