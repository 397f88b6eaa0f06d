#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <regex>

#include "base/files.h"
#include "base/random.h"
#include "format/compressed_writer.h"
#include "format/format.h"
#include "format/open.h"
#include "format/safetensors.h"
#include "grid/bit_packing.h"
#include "support/errors.h"
#include "support/tiny_model.h"

namespace chmc::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

Encoded random_codes(const TensorSpec& spec, const std::string& grid) {
  const PackedScheme scheme = scheme_of_grid(grid).value_or(PackedScheme{});
  Random random(std::hash<std::string>{}(spec.name));
  const Tensor codes = (random.uniform(spec.shape) * (1 << scheme.bits)).to(at::kByte);
  const Tensor scales = random.normal({spec.rows(), scheme.group > 0 ? spec.columns() / scheme.group : 1});
  return {grid, spec.shape, {{"packed", pack_bits(codes, scheme.bits)}, {"scale", scales.to(at::kBFloat16)}}};
}

/// Different grids, and a dense layer, in each block.
std::string mixed_grid(const TensorSpec& spec) {
  if (!spec.is_block_matrix()) return kDenseCodec;
  if (spec.expert >= 0) return "int4-g32";
  if (spec.role == Role::kAttentionOutput) return spec.block == 0 ? kDenseCodec : "int3-g32";
  return spec.block == 0 ? "int4-g64" : "int8-row";
}

bool selects(const Json& targets, const std::string& module) {
  return std::ranges::any_of(targets, [&](const Json& item) {
    const auto target = item.get<std::string>();
    return target.starts_with("re:") ? std::regex_match(module, std::regex(target.substr(3))) : target == module;
  });
}

/// Every grid that a config gives to the module.
std::vector<std::string> grids_in_config(const Json& settings, const std::string& module) {
  std::vector<std::string> grids;
  if (selects(settings["ignore"], module)) grids.emplace_back(kDenseCodec);
  for (const Json& group : settings["config_groups"]) {
    const Json& weights = group["weights"];
    const std::string width = weights["strategy"] == "channel" ? "row" : "g" + weights["group_size"].dump();
    if (selects(group["targets"], module)) grids.push_back("int" + weights["num_bits"].dump() + "-" + width);
  }
  return grids;
}

class FolderWriter : public testing::Test {
 protected:
  StoredModel stored(const Json& config) {
    write_tiny_model(scratch_ / "in", config);
    const Model source = open_folder(scratch_ / "in", ModelParts::kEverything);
    const auto tensor = [source](const TensorSpec& spec) {
      return mixed_grid(spec) == kDenseCodec ? encode_dense(source.read(spec)) : random_codes(spec, mixed_grid(spec));
    };
    return {
        .source = source, .tensor = tensor, .codec = mixed_grid, .record = {{"source", "org/name@v1"}, {"bpw", 4.25}}};
  }

  Model write_and_compare(const StoredModel& model, const FormatOptions& options = {}) {
    fs::remove_all(out_);
    bytes_ = folder_format(options)->write(model, out_);
    Model written = open_folder(out_, ModelParts::kEverything);
    for (const TensorSpec& spec : model.source.architecture.tensors()) {
      EXPECT_TRUE(written.read(spec).equal(decode(model.tensor(spec)))) << spec.name;
    }
    EXPECT_EQ(written.side_files, model.source.side_files);
    return written;
  }

  TemporaryFolder scratch_;
  fs::path out_ = scratch_ / "out";
  int64_t bytes_ = 0;
};

TEST_F(FolderWriter, EachFamilyComesBackAndEachLayerIsInOneGroup) {
  for (const std::string& family : tiny_families()) {
    if (family == "gpt2") continue;
    const Model written = write_and_compare(stored(tiny_config(family)));
    const Json settings = Json::parse(read_file(out_ / "config.json"))["quantization_config"];
    EXPECT_THAT(grids_in_config(settings, "lm_head"), testing::ElementsAre(kDenseCodec));
    for (const TensorSpec& spec : written.architecture.tensors()) {
      if (spec.block < 0 || spec.shape.size() != 2) continue;
      EXPECT_THAT(grids_in_config(settings, spec.module()), testing::ElementsAre(mixed_grid(spec))) << spec.name;
    }
  }
}

// SGLang knows no members of these layers for most families.
TEST_F(FolderWriter, TargetsAlsoMatchTheNamesOfFusedLayers) {
  write_and_compare(stored(tiny_config()));
  const Json settings = Json::parse(read_file(out_ / "config.json"))["quantization_config"];
  for (const std::string layer : {"self_attn.qkv_proj", "mlp.gate_up_proj"}) {
    EXPECT_THAT(grids_in_config(settings, "model.layers.0." + layer), testing::ElementsAre("int4-g64"));
    EXPECT_THAT(grids_in_config(settings, "model.layers.1." + layer), testing::ElementsAre("int8-row"));
  }
}

TEST_F(FolderWriter, ShardsKeepToTheirLimitAndTheSizeToItsBound) {
  const StoredModel model = stored(tiny_config("mixtral"));
  int64_t tensor_bytes = 0;
  for (const TensorSpec& spec : model.source.architecture.tensors()) tensor_bytes += model.tensor(spec).bytes();
  for (const int64_t limit : {40'000, 100'000, 10'000'000}) {
    int64_t on_disk = 0;
    for (const fs::path& file : write_and_compare(model, {.split_bytes = limit}).files) {
      EXPECT_LE(fs::file_size(file), limit);
      on_disk += static_cast<int64_t>(fs::file_size(file));
    }
    EXPECT_EQ(bytes_, on_disk);
    const int64_t bound = tensor_bytes + folder_format({.split_bytes = limit})->overhead_bytes(model.source);
    EXPECT_LE(bytes_, bound);
    EXPECT_GE(bytes_, bound - 6000);
    EXPECT_EQ(fs::exists(out_ / "model.safetensors.index.json"), limit < bytes_);
  }
}

TEST_F(FolderWriter, StoresATiedHeadOnceAndOnlyRealSideFiles) {
  StoredModel model = stored(tiny_config("gemma"));
  model.source.side_files["additional_chat_templates/tools.jinja"] = "{{ tools }}";
  EXPECT_FALSE(write_and_compare(model).architecture.head);
  EXPECT_FALSE(SafetensorsReader(out_ / "model.safetensors").entries().contains("lm_head.weight"));
  model.source.side_files["../escaped"] = "";
  folder_format({})->write(model, scratch_ / "second");
  EXPECT_FALSE(fs::exists(scratch_ / "escaped"));
}

TEST_F(FolderWriter, AnExportNamesItsTypeAndTurnsConv1dBack) {
  StoredModel packed = stored(tiny_config("gpt2"));
  packed.source.float_type = at::kFloat;
  const auto decoded = [&](const TensorSpec& spec) { return encode_dense(decode(packed.tensor(spec)).to(at::kFloat)); };
  write_and_compare(
      {.source = packed.source, .tensor = decoded, .codec = [](const TensorSpec&) { return kDenseCodec; }});
  const Json config = Json::parse(read_file(out_ / "config.json"));
  EXPECT_EQ(config["dtype"], "float32");
  EXPECT_FALSE(config.contains("quantization_config"));
  const SafetensorsReader file(out_ / "model.safetensors");
  EXPECT_THAT(file.entries().at("transformer.h.0.attn.c_attn.weight").shape, testing::ElementsAre(64, 192));
  EXPECT_EQ(file.entries().at("transformer.wte.weight").type, "F32");
}

TEST_F(FolderWriter, TheCardGainsTheLossAndKeepsUsersTextInert) {
  StoredModel model = stored(tiny_config());
  model.record["calibration"] = "a`\n# <b>.txt";
  write_and_compare(model);
  EXPECT_THAT(read_file(out_ / "README.md"), Not(HasSubstr("KL")));
  model.record.update({{"kl", 0.0625}, {"kl_error", 0.01}, {"kl_tokens", 61}, {"kl_text", "few.txt"}});
  folder_format({})->annotate(model, out_);
  EXPECT_THAT(read_file(out_ / "README.md"),
              testing::AllOf(HasSubstr("base_model: \"org/name\"\n"), HasSubstr("`a' # <b>.txt`"),
                             HasSubstr("0.0625 ± 0.01 nats per token, on 61 tokens of `few.txt`"), HasSubstr("4.250"),
                             HasSubstr(std::to_string(bytes_))));
}

TEST(FolderFormat, OffersGroupsThatDivideEachGpusShare) {
  const Architecture model = describe(
      {{"model_type", "llama"}, {"hidden_size", 576}, {"intermediate_size", 1536}, {"num_attention_heads", 18}});
  const TensorSpec& query = model.sublayers[0].inputs[0].weight;
  const TensorSpec& output = model.sublayers[0].outputs[0].weight;
  const auto split = folder_format({.tensor_parallel = 2});
  EXPECT_THAT(split->menu(model, query),
              testing::UnorderedElementsAre("int4-row", "int4-g64", "int4-g32", "int8-row", "int8-g64", "int8-g32"));
  EXPECT_THAT(folder_format({})->menu(model, output), Contains("int4-g64"));
  EXPECT_THAT(split->menu(model, output), Not(Contains("int4-g64")));
  EXPECT_THAT(split->menu(model, model.sublayers[1].outputs[0].weight), Contains("int4-g128"));
  EXPECT_THAT(split->menu(model, model.embedding), testing::IsEmpty());
  EXPECT_THAT([&] { folder_format({.tensor_parallel = 4})->check({.architecture = model}); },
              refuses("18 attention heads"));
}

TEST(FolderFormat, TiesWhatTheRuntimesFuseAndGivesItOneMenu) {
  const auto format = folder_format({});
  for (const auto& [family, count] : std::map<std::string, size_t>{{"llama", 8}, {"phi3", 8}, {"mixtral", 5}}) {
    const Architecture model = describe(tiny_config(family));
    std::map<std::string, std::vector<std::string>> menus;
    for (const TensorSpec& spec : model.tensors()) {
      if (!spec.is_block_matrix()) continue;
      const std::vector<std::string> menu = format->menu(model, spec);
      EXPECT_EQ(menus.emplace(format->tie(spec), menu).first->second, menu) << spec.name;
    }
    EXPECT_EQ(menus.size(), count) << family;
  }
}

TEST(FolderFormat, HoldsIntGridsButNotGpt2) {
  const auto format = folder_format({});
  for (const char* grid : {"int2-g16", "int8-row", "INT4-G64"}) EXPECT_TRUE(format->holds(grid)) << grid;
  for (const char* grid : {"Q4_K", "int9-row", "int4-g0", "ragged4-g128"}) EXPECT_FALSE(format->holds(grid)) << grid;
  EXPECT_THAT([&] { format->check({.architecture = describe(tiny_config("gpt2"))}); }, refuses(".gguf or .chmc"));
}

}  // namespace
}  // namespace chmc::test
