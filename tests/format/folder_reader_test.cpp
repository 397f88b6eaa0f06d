#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <utility>

#include "base/files.h"
#include "format/open.h"
#include "format/safetensors.h"
#include "support/errors.h"
#include "support/tiny_model.h"

namespace chmc::test {
namespace {

const std::string kEmbedding = "model.embed_tokens.weight";
const std::string kUp = "model.layers.0.mlp.up_proj";

class FolderReader : public testing::Test {
 protected:
  void make(const Json& config, at::ScalarType type = at::kBFloat16) {
    write_tiny_model(folder_.path(), config, type);
    tensors_ = SafetensorsReader(folder_ / "model.safetensors").read_all();
  }

  void change_config(const std::string& changes) {
    Json config = Json::parse(read_file(folder_ / "config.json"));
    config.merge_patch(Json::parse(changes));
    write_file(folder_ / "config.json", config.dump());
  }

  /// Opens the folder with tensors_ as its weights.
  Model open() {
    save_tensors(folder_ / "model.safetensors", tensors_);
    return open_as_it_is();
  }

  Model open_as_it_is() const { return open_model(folder_.path().string()); }

  void expect_same_after_renaming(const std::function<std::string(const std::string&)>& rename) {
    const TensorMap original = std::exchange(tensors_, {});
    for (const auto& [name, tensor] : original) tensors_[rename(name)] = tensor;
    const Model model = open();
    for (const TensorSpec& spec : model.architecture.tensors()) {
      const Tensor& stored = original.at(spec.name);
      EXPECT_TRUE(model.read(spec).equal(spec.transposed ? stored.t() : stored)) << spec.name;
    }
    tensors_ = original;
  }

  /// Replaces one layer by 4-bit codes that count 0 to 7 along a row, in two groups with the scales 0.5 and 2.
  void pack_one_layer(bool symmetric) {
    make(tiny_config());
    change_config(fmt::format(R"({{"quantization_config": {{"quant_method": "compressed-tensors",
      "format": "pack-quantized", "config_groups": {{"a": {{"targets": ["Linear"], "weights":
      {{"num_bits": 4, "type": "int", "symmetric": {}, "strategy": "group", "group_size": 32}}}}}}}}}})",
                              symmetric));
    tensors_.erase(kUp + ".weight");
    tensors_[kUp + ".weight_packed"] = at::full({128, 8}, 0x76543210, at::kInt);
    tensors_[kUp + ".weight_scale"] = at::tensor({0.5F, 2.0F}).repeat({128, 1}).to(at::kBFloat16);
  }

  Tensor read_packed_layer() {
    const Model model = open();
    EXPECT_TRUE(model.quantized);
    EXPECT_FALSE(model.config.contains("quantization_config"));
    return model.read(model.architecture.sublayers[1].inputs[1].weight);
  }

  TemporaryFolder folder_;
  TensorMap tensors_;
};

TEST_F(FolderReader, TakesTheFloatTypeFromTheWeightsOrElseTheConfig) {
  make(tiny_config(), at::kFloat);
  change_config(R"({"dtype": "torch.bfloat16"})");
  EXPECT_EQ(open().float_type, at::kFloat);
  fs::remove(folder_ / "model.safetensors");
  const Model model = open_model(folder_.path().string(), ModelParts::kConfig);
  EXPECT_EQ(model.float_type, at::kBFloat16);
  EXPECT_TRUE(model.side_files.empty());
}

TEST_F(FolderReader, HalfWeightsRunInTheWiderTypeThatTheConfigNames) {
  make(tiny_config(), at::kHalf);
  change_config(R"({"dtype": "bfloat16"})");
  EXPECT_EQ(open().float_type, at::kBFloat16);
  change_config(R"({"dtype": null, "torch_dtype": "float32"})");
  EXPECT_EQ(open().float_type, at::kFloat);
  change_config(R"({"torch_dtype": null})");
  EXPECT_EQ(open().float_type, at::kHalf);
}

TEST_F(FolderReader, ReadsGpt2WithOrWithoutItsPrefix) {
  make(tiny_config("gpt2"));
  tensors_["transformer.h.0.attn.bias"] = at::ones({1, 1, 4, 4});
  expect_same_after_renaming([](const std::string& name) { return name; });
  expect_same_after_renaming([](const std::string& name) { return name.substr(name.find('.') + 1); });
}

TEST_F(FolderReader, ReadsTheTextPartOfAMultimodalCheckpoint) {
  make(tiny_config("gemma3_text"));
  write_file(folder_ / "config.json",
             Json{{"model_type", "gemma3"}, {"text_config", tiny_config("gemma3_text")}}.dump());
  expect_same_after_renaming([](const std::string& name) { return "language_model." + name; });
  expect_same_after_renaming([](const std::string& name) { return "model.language_model" + name.substr(5); });
  EXPECT_EQ(open().config["model_type"], "gemma3_text");
}

TEST_F(FolderReader, TiesTheHeadUnlessTheStoredCopiesDiffer) {
  make(tiny_config());
  change_config(R"({"tie_word_embeddings": true})");
  const Model untied = open();
  EXPECT_TRUE(untied.architecture.head);
  EXPECT_EQ(untied.config["tie_word_embeddings"], false);
  EXPECT_TRUE(untied.read(untied.architecture.head_matrix()).equal(tensors_["lm_head.weight"]));

  tensors_[kEmbedding] = tensors_["lm_head.weight"];
  EXPECT_FALSE(open().architecture.head);
  tensors_.erase(kEmbedding);
  const Model head_only = open();
  EXPECT_TRUE(head_only.read(head_only.architecture.embedding).equal(tensors_["lm_head.weight"]));
}

TEST_F(FolderReader, TakesSideFilesByContentAndNamesASnapshotByItsId) {
  make(tiny_config());
  const fs::path snapshot = folder_ / "models--org--name/snapshots/0123";
  fs::create_directories(snapshot / "additional_chat_templates");
  write_file(folder_ / "blob", "{{ messages }}");
  for (const char* name : {"config.json", "model.safetensors"}) fs::create_symlink(folder_ / name, snapshot / name);
  for (const char* name : {"chat_template.jinja", "additional_chat_templates/tools.jinja", "optimizer.pt"}) {
    fs::create_symlink(folder_ / "blob", snapshot / name);
  }
  const Model model = open_model(snapshot.string() + "/");
  EXPECT_EQ(model.name, "org/name");
  EXPECT_EQ(model.side_files, (SideFiles{{"chat_template.jinja", "{{ messages }}"},
                                         {"additional_chat_templates/tools.jinja", "{{ messages }}"}}));
}

TEST_F(FolderReader, NamesATensorThatIsMissingMisshapenOrOfAnotherType) {
  make(tiny_config());
  const auto opening = [&] { open(); };
  tensors_[kUp + ".weight"] = at::zeros({64, 128});
  EXPECT_THAT(opening, refuses("up_proj.weight has the shape [64, 128], but config.json implies [128, 64]"));
  tensors_[kUp + ".weight"] = at::zeros({128, 64}, at::kChar);
  EXPECT_THAT(opening, refuses("up_proj.weight has the type I8"));
  tensors_.erase(kUp + ".weight");
  EXPECT_THAT(opening, refuses("no tensor " + kUp));
}

TEST_F(FolderReader, RefusesAWeightThatTheArchitectureWouldIgnore) {
  make(tiny_config());
  for (const char* outside : {"vision_tower.layers.0.mlp.weight", "model.layers.2.mlp.up_proj.weight",
                              "model.layers.0.self_attn.rotary_emb.inv_freq", "model.layers.0.mlp._extra_state"}) {
    tensors_[outside] = at::ones({4});
  }
  EXPECT_EQ(open().architecture.blocks(), 2);
  for (const char* within : {"model.layers.1.self_attn.q_proj.bias", "model.layers.0.mlp.inner_norm.weight",
                             "model.norm.bias", "lm_head.bias"}) {
    tensors_[within] = at::ones({64});
    EXPECT_THAT([&] { open(); }, refuses(within));
    tensors_.erase(within);
  }
}

TEST_F(FolderReader, ReadsAllOfTheShardsThatAStaleIndexNames) {
  make(tiny_config());
  fs::rename(folder_ / "model.safetensors", folder_ / "old");
  const Tensor newer = tensors_[kEmbedding] + 1;
  save_tensors(folder_ / "new", {{kEmbedding, newer}});
  const Json places{{"gone", "old"}, {kEmbedding, "new"}};
  write_file(folder_ / "model.safetensors.index.json", Json{{"weight_map", places}}.dump());
  const Model model = open_as_it_is();
  EXPECT_TRUE(model.read(model.architecture.embedding).equal(newer));
  EXPECT_TRUE(model.read(model.architecture.head_matrix()).equal(tensors_["lm_head.weight"]));
}

TEST_F(FolderReader, RefusesAnIndexThatMisleads) {
  make(tiny_config());
  fs::rename(folder_ / "model.safetensors", folder_ / "shard");
  const std::vector<std::pair<Json, std::string>> cases{
      {{{kEmbedding, "../shard"}}, "in the model's folder"},
      {{{kEmbedding, (folder_ / "shard").string()}}, "in the model's folder"},
      {{{kEmbedding, 1}}, "in the model's folder"},
      {{{kEmbedding, "lost"}}, "lost"},
      {3, "no weight_map"}};
  for (const auto& [places, cause] : cases) {
    write_file(folder_ / "model.safetensors.index.json", Json{{"weight_map", places}}.dump());
    EXPECT_THAT([&] { open_as_it_is(); }, refuses(cause));
  }
}

TEST_F(FolderReader, SaysWhatToDoWithOtherKindsOfCheckpoint) {
  const auto opening = [&] { open_as_it_is(); };
  EXPECT_THAT(opening, refuses("has no config.json"));
  make(tiny_config());
  fs::resize_file(folder_ / "model.safetensors", 100'000);
  EXPECT_THAT(opening, refuses("cut short"));
  fs::rename(folder_ / "model.safetensors", folder_ / "pytorch_model.bin");
  EXPECT_THAT(opening, refuses("save_pretrained"));
  change_config(R"({"quantization_config": {"quant_method": "awq"}})");
  EXPECT_THAT(opening, refuses("awq"));
  change_config(R"({"transformers_weights": "other.safetensors"})");
  EXPECT_THAT(opening, refuses("transformers_weights"));
  change_config(R"({"architectures": ["LlamaForSequenceClassification"]})");
  EXPECT_THAT(opening, refuses("LlamaForSequenceClassification"));
  write_file(folder_ / "adapter_config.json", "{}");
  EXPECT_THAT(opening, refuses("merge_and_unload"));
}

TEST_F(FolderReader, ExplainsAMistypedPath) {
  make(tiny_config());
  EXPECT_THAT([&] { open_model((folder_ / "typo").string()); }, refuses("there is no folder"));
  EXPECT_THAT([&] { open_model("models/typo.gguf"); }, refuses("there is no file"));
  EXPECT_THAT([&] { open_model((folder_ / "model.safetensors").string()); }, refuses("name its folder"));
}

TEST_F(FolderReader, UnpacksCodesWithTheirGroupsScales) {
  pack_one_layer(true);
  const Tensor codes = at::arange(64).remainder(8) - 8;
  EXPECT_TRUE(read_packed_layer()[5].equal(codes * at::where(at::arange(64) < 32, 0.5F, 2.0F)));
  tensors_[kUp + ".weight_g_idx"] = at::arange(64, at::kInt).remainder(2);
  EXPECT_TRUE(read_packed_layer()[5].equal(codes * at::tensor({0.5F, 2.0F}).repeat({32})));
  tensors_[kUp + ".weight_g_idx"] += 1;
  EXPECT_THAT([&] { read_packed_layer(); }, refuses("weight_g_idx"));
}

TEST_F(FolderReader, InfersTheStrategyFromTheGroupSize) {
  pack_one_layer(true);
  const Tensor stated = read_packed_layer();
  change_config(R"({"quantization_config": {"config_groups": {"a": {"weights": {"strategy": null}}}}})");
  EXPECT_TRUE(read_packed_layer().equal(stated));
  change_config(R"({"quantization_config": {"config_groups": {"a": {"weights": {"group_size": -1}}}}})");
  tensors_[kUp + ".weight_scale"] = at::ones({128, 1});
  EXPECT_EQ(to_number(read_packed_layer()[0][33]), 1 - 8);
}

TEST_F(FolderReader, NarrowScalesLeaveAModelItsFloatType) {
  pack_one_layer(true);
  TensorMap changed;
  for (const auto& [name, tensor] : tensors_) {
    const std::string module = name.substr(0, name.rfind('.'));
    if (!name.ends_with("_proj.weight")) {
      changed[name] = name.ends_with(".weight") ? tensor.to(at::kFloat) : tensor;
      continue;
    }
    changed[module + ".weight_packed"] = at::zeros({tensor.size(0), tensor.size(1) / 8}, at::kInt);
    changed[module + ".weight_scale"] = at::ones({tensor.size(0), tensor.size(1) / 32}, at::kBFloat16);
  }
  tensors_ = changed;
  EXPECT_EQ(open().float_type, at::kFloat);
}

TEST_F(FolderReader, RefusesADenseWeightThatIsToBeRoundedAsItRuns) {
  pack_one_layer(true);
  tensors_.erase(kUp + ".weight_packed");
  tensors_[kUp + ".weight"] = at::ones({128, 64});
  EXPECT_THAT([&] { open(); }, refuses(kUp));
}

TEST_F(FolderReader, UnpacksZeroPointsAlongTheRows) {
  pack_one_layer(false);
  EXPECT_THAT([&] { open(); }, refuses("fit none of the schemes"));
  tensors_[kUp + ".weight_zero_point"] = at::full({16, 2}, 0x76543210, at::kInt);
  const Tensor values = read_packed_layer();
  EXPECT_EQ(to_number(values[3][7]), (7 - 3) * 0.5);
  EXPECT_EQ(to_number(values[14][33]), (1 - 6) * 2);
}

TEST_F(FolderReader, RefusesCompressedTensorsThatAreMoreThanPackedWeights) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"format": "float-quantized"})", "float-quantized"},
      {R"({"kv_cache_scheme": {"num_bits": 8}})", "kv_cache_scheme"},
      {R"({"moe_sparsity_config": {"method": "prune"}})", "moe_sparsity_config"},
      {R"({"transform_config": {"config_groups": {"u": {}}}})", "transform_config"},
      {R"({"config_groups": {"a": {"input_activations": {"num_bits": 8}}}})", "input_activations"},
      {R"({"config_groups": {"a": {"weights": {"strategy": "block"}}}})", "block"},
      {R"({"config_groups": {"a": {"weights": {"num_bits": 8}}}})", "fit none"},
      {R"({"version": "0.17.1", "config_groups": {"a": {"weights": {"num_bits": 7}}}})", "0.17"}};
  for (const auto& [changes, cause] : cases) {
    pack_one_layer(true);
    change_config(R"({"quantization_config": )" + changes + "}");
    EXPECT_THAT([&] { open(); }, refuses(cause));
  }
}

}  // namespace
}  // namespace chmc::test
