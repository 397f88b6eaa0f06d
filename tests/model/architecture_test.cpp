#include "model/architecture.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <array>
#include <cmath>
#include <numbers>
#include <set>

#include "support/errors.h"
#include "support/tiny_model.h"

namespace chmc::test {
namespace {

using testing::ElementsAre;

Architecture tiny_with(const std::string& family, const std::string& changes) {
  Json config = tiny_config(family);
  config.update(Json::parse(changes));
  return describe(config);
}

int64_t parameters(const std::string& config) {
  int64_t total = 0;
  for (const TensorSpec& spec : describe(text_config(Json::parse(config))).tensors()) total += spec.count();
  return total;
}

std::vector<int64_t> windows(const Architecture& model) {
  std::vector<int64_t> result;
  for (size_t index = 0; index < model.sublayers.size(); index += 2) result.push_back(model.sublayers[index].window);
  return result;
}

Rope rope_with(const std::string& changes) { return tiny_with("llama", changes).sublayers[0].rope; }

TEST(Architecture, CountsThePublishedModelsParameters) {
  EXPECT_EQ(parameters(R"({"model_type": "llama"})"), 6'738'415'616);     // Llama 2 7B
  EXPECT_EQ(parameters(R"({"model_type": "mistral"})"), 7'241'732'096);   // Mistral 7B
  EXPECT_EQ(parameters(R"({"model_type": "mixtral"})"), 46'702'792'704);  // Mixtral 8x7B
  EXPECT_EQ(parameters(R"({"model_type": "gemma"})"), 8'537'680'896);     // Gemma 7B
  EXPECT_EQ(parameters(R"({"model_type": "gemma2"})"), 2'614'341'888);    // Gemma 2 2B
  EXPECT_EQ(parameters(R"({"model_type": "phi3"})"), 3'821'079'552);      // Phi-3 mini
  EXPECT_EQ(parameters(R"({"model_type": "smollm3"})"), 3'075'098'624);
  EXPECT_EQ(parameters(R"({"model_type": "gpt2"})"), 124'439'808);
  EXPECT_EQ(parameters(R"({"model_type": "qwen3_moe", "num_hidden_layers": 48, "head_dim": 128})"), 30'532'122'624);
  EXPECT_EQ(parameters(R"({"model_type": "gemma3", "text_config": {"hidden_size": 2560, "intermediate_size": 10240,
                           "num_hidden_layers": 34}})"),
            3'880'263'168);  // the text part of Gemma 3 4B
}

TEST(Architecture, ListsEachTensorOnceAndMatricesInModelOrder) {
  for (const std::string& family : tiny_families()) {
    std::set<std::string> names;
    for (const TensorSpec& spec : describe(tiny_config(family)).tensors()) {
      EXPECT_TRUE(names.insert(spec.name).second) << spec.name;
    }
  }
  std::vector<Role> roles;
  for (const TensorSpec& spec : describe(tiny_config()).tensors()) {
    if (spec.block == 1 && spec.is_block_matrix()) roles.push_back(spec.role);
  }
  EXPECT_THAT(roles, ElementsAre(Role::kQuery, Role::kKey, Role::kValue, Role::kAttentionOutput, Role::kGate, Role::kUp,
                                 Role::kDown));
}

TEST(Architecture, PlacesSlidingWindowsAsEachFamilyDoes) {
  EXPECT_THAT(windows(tiny_with("llama", R"({"sliding_window": 8})")), ElementsAre(0, 0));
  EXPECT_THAT(windows(tiny_with("mistral", "{}")), ElementsAre(8, 8));
  EXPECT_THAT(windows(tiny_with("mistral", R"({"sliding_window": null})")), ElementsAre(0, 0));
  EXPECT_THAT(windows(tiny_with("qwen2", R"({"sliding_window": 8, "max_window_layers": 1})")), ElementsAre(0, 0));
  EXPECT_THAT(windows(tiny_with("qwen2", R"({"use_sliding_window": true, "max_window_layers": 1})")),
              ElementsAre(0, 4096));
  EXPECT_THAT(windows(tiny_with("gemma2", "{}")), ElementsAre(8, 0));
  EXPECT_THAT(windows(tiny_with("gemma2", R"({"layer_types": ["full_attention", "sliding_attention"]})")),
              ElementsAre(0, 8));
}

TEST(Architecture, ReadsOnlyTheSpellingsThatTheFamilyDoes) {
  const Architecture gpt2 = describe(Json::parse(R"({"model_type": "gpt2", "hidden_act": "silu", "rms_norm_eps": 1,
    "intermediate_size": 8, "num_key_value_heads": 1, "head_dim": 8, "num_attention_heads": 6})"));
  EXPECT_EQ(gpt2.activation, Activation::kGeluTanh);
  EXPECT_EQ(gpt2.norm_epsilon, 1e-5);
  EXPECT_EQ(gpt2.sublayers[1].outputs[0].weight.columns(), 3072);
  EXPECT_EQ(gpt2.key_value_heads, 6);
  EXPECT_EQ(gpt2.head_width, 128);
  EXPECT_EQ(tiny_with("gemma2", R"({"hidden_act": "silu"})").activation, Activation::kGeluTanh);
  EXPECT_EQ(tiny_with("mistral", R"({"model_type": "ministral"})").family, "mistral");
}

TEST(Architecture, TakesANullSwitchAsOff) {
  EXPECT_THAT(windows(tiny_with("qwen2", R"({"use_sliding_window": null, "max_window_layers": 0})")),
              ElementsAre(0, 0));
  EXPECT_FALSE(tiny_with("qwen3_moe", R"({"norm_topk_prob": null})").renormalise_experts);
  EXPECT_EQ(tiny_with("gpt2", R"({"scale_attn_weights": null})").attention_scale, 1);
}

TEST(Rope, IsTheSameFromEachLayoutOfConfig) {
  const Rope old = rope_with(R"({"rope_theta": 5e5, "rope_scaling": {"type": "yarn", "factor": 4}})");
  EXPECT_EQ(old.kind, RopeKind::kYarn);
  EXPECT_EQ(old.base, 5e5);
  EXPECT_EQ(old.original_positions, 256);
  EXPECT_NEAR(old.amplitude, 1.1386294, 1e-7);
  EXPECT_EQ(old, rope_with(R"({"rope_parameters": {"rope_type": "yarn", "factor": 4, "rope_theta": 5e5}})"));
  EXPECT_EQ(old, rope_with(R"({"rope_scaling": {}, "rope_theta": 7,
    "rope_parameters": {"full_attention": {"rope_type": "yarn", "factor": 4, "rope_theta": 5e5}}})"));
}

TEST(Rope, Llama3KeepsShortWavesAndStretchesLongOnes) {
  const Rope scaled{.kind = RopeKind::kLlama3, .dimensions = 128, .base = 5e5, .factor = 8, .original_positions = 8192};
  const std::vector<double> frequencies = scaled.frequencies(1);
  for (int pair = 0; pair < 64; ++pair) {
    const double plain = std::pow(5e5, -pair / 64.0);
    const double wavelength = 2 * std::numbers::pi / plain;
    const double kept = ((8192 / wavelength) - 1) / 3;
    double expected = (kept * plain) + ((1 - kept) * plain / 8);
    if (wavelength < 2048) expected = plain;
    if (wavelength > 8192) expected = plain / 8;
    EXPECT_NEAR(frequencies[pair] / expected, 1, 1e-12) << pair;
  }
}

TEST(Rope, DependsOnTheLengthOnlyBeyondTheOriginalPositions) {
  const Rope dynamic{.kind = RopeKind::kDynamic, .dimensions = 4, .base = 100, .factor = 2, .original_positions = 10};
  EXPECT_DOUBLE_EQ(dynamic.frequencies(10)[1], 0.1);
  EXPECT_DOUBLE_EQ(dynamic.frequencies(20)[1], 0.1 / 3);
  const Rope split{.kind = RopeKind::kLongRope,
                   .dimensions = 2,
                   .original_positions = 10,
                   .short_factors = {2},
                   .long_factors = {4}};
  EXPECT_THAT(split.frequencies(10), ElementsAre(0.5));
  EXPECT_THAT(split.frequencies(11), ElementsAre(0.25));
}

TEST(Architecture, RefusesByName) {
  const std::vector<std::array<std::string, 3>> cases{
      {"llama", R"({"model_type": "mamba"})", "mamba"},
      {"llama", R"({"model_type": null})", "model_type"},
      {"llama", R"({"hidden_size": "64"})", "hidden_size"},
      {"llama", R"({"hidden_size": 64.5})", "hidden_size"},
      {"llama", R"({"num_hidden_layers": 1000000000})", "num_hidden_layers"},
      {"llama", R"({"num_attention_heads": 0})", "num_attention_heads"},
      {"llama", R"({"num_key_value_heads": 3})", "num_key_value_heads"},
      {"llama", R"({"head_dim": 15})", "head_dim"},
      {"llama", R"({"rms_norm_eps": -1})", "rms_norm_eps"},
      {"llama", R"({"hidden_act": "xielu"})", "xielu"},
      {"llama", R"({"tie_word_embeddings": "no"})", "tie_word_embeddings"},
      {"llama", R"({"is_causal": false})", "is_causal"},
      {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {"llama", R"({"rope_scaling": {"type": "proportional"}})", "proportional"},
      {"llama", R"({"rope_scaling": {"type": "linear"}})", "rope_scaling.factor"},
      {"llama", R"({"rope_scaling": {"mrope_section": [2, 3, 3]}})", "mrope_section"},
      {"llama", R"({"rope_parameters": {"local": {"rope_theta": 10}}})", "rope_parameters.local"},
      {"phi3", R"({"rope_scaling": {"type": "su", "short_factor": [1], "long_factor": [1]}})", "short_factor"},
      {"qwen3", R"({"layer_types": ["full_attention", "linear_attention"]})", "linear_attention"},
      {"qwen3", R"({"layer_types": ["full_attention"]})", "layer_types"},
      {"qwen3", R"({"layer_types": ["full_attention", "sliding_attention"]})", "sliding_window"},
      {"gemma3_text", R"({"use_bidirectional_attention": true})", "use_bidirectional_attention"},
      {"gemma3_text", R"({"attn_logit_softcapping": 50})", "attn_logit_softcapping"},
      {"gemma2", R"({"hidden_activation": null})", "hidden_activation"},
      {"mixtral", R"({"num_experts_per_tok": 5})", "num_experts_per_tok"},
      {"gpt2", R"({"n_embd": -1})", "n_embd"},
      {"gpt2", R"({"scale_attn_by_inverse_layer_idx": true})", "scale_attn_by_inverse_layer_idx"}};
  for (const auto& [family, changes, cause] : cases) {
    EXPECT_THAT([&] { tiny_with(family, changes); }, refuses(cause)) << changes;
  }
  const Json capped{{"model_type", "gemma3"}, {"text_config", {{"final_logit_softcapping", 30}}}};
  EXPECT_THAT([&] { text_config(capped); }, refuses("text_config.final_logit_softcapping"));
  EXPECT_THAT([] { text_config(Json::array()); }, refuses("must hold an object"));
}

RC_GTEST_PROP(Architecture, AnyDamagedValueIsRefusedOrGivesUsableShapes, ()) {
  Json config = tiny_config(*rc::gen::elementOf(tiny_families()));
  const Json odd =
      Json::parse(R"([null, true, -1, 0, 1, 3, 0.5, 1e300, 18446744073709551615, "x", [], [[]], {"a": 1}])");
  auto victim = config.begin();
  std::advance(victim, *rc::gen::inRange<int64_t>(0, std::ssize(config)));
  for (const Json& value : odd) {
    *victim = value;
    try {
      for (const TensorSpec& spec : describe(config).tensors()) RC_ASSERT(spec.rows() > 0 && spec.columns() > 0);
    } catch (const InputError& error) {
      RC_ASSERT(std::string(error.what()).find('\n') == std::string::npos);
    }
  }
}

}  // namespace
}  // namespace chmc::test
