// The table of docs/models.md: each architecture, in each format, through each job.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <tuple>

#include "chmc/analyze.h"
#include "chmc/export.h"
#include "support/errors.h"
#include "support/workbench.h"

namespace chmc::test {
namespace {

std::vector<std::string> architectures() {
  std::vector<std::string> all = tiny_families();
  all.insert(all.end(), {"ministral", "gemma3"});
  return all;
}

Json language_config(const std::string& architecture) {
  Json config = tiny_config(architecture == "gemma3" ? "gemma3_text" : architecture);
  if (config.contains("num_experts_per_tok")) config["num_experts_per_tok"] = 4;  // No choice for an error to flip.
  if (architecture == "mistral") config["sliding_window"] = 64;                   // In GGUF, that is its context.
  return config;
}

void wrap_as_multimodal(const fs::path& folder) {
  TensorMap tensors{{"vision_tower.patches.weight", at::ones({4})}};
  for (const auto& [name, tensor] : SafetensorsReader(folder / "model.safetensors").read_all()) {
    tensors["language_model." + name] = tensor;
  }
  save_tensors(folder / "model.safetensors", tensors);
  const Json text = Json::parse(read_file(folder / "config.json"));
  write_file(folder / "config.json", Json{{"model_type", "gemma3"}, {"text_config", text}}.dump());
}

class EveryTool : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  const std::string architecture_ = std::get<0>(GetParam());
  const std::string format_ = std::get<1>(GetParam());
  const Workbench bench_{language_config(architecture_)};
};
INSTANTIATE_TEST_SUITE_P(Architectures, EveryTool,
                         testing::Combine(testing::ValuesIn(architectures()), testing::Values("hf", "gguf", "chmc")));

TEST_P(EveryTool, TakesTheModelAndItsOutput) {
  if (architecture_ == "gemma3") wrap_as_multimodal(bench_.model());
  QuantizeOptions options = bench_.options(format_ == "hf" ? "out" : "out." + format_,
                                           {.type = format_ == "gguf" ? "Q8_0" : "int8-g32"}, "fast");
  options.calibration.samples = 2;
  if (architecture_ == "gpt2" && format_ == "hf") {
    EXPECT_THAT([&] { quantize(options); }, refuses("Conv1D"));
    return;
  }
  const QuantizeResult result = quantize(options);
  EXPECT_EQ(result.sizes.bpw, 8.5);
  EXPECT_EQ(plan_sizes(options, format_, /*measure=*/false).bpw, 8.5);

  const auto divergence = [&](const std::string& model, const std::string& reference) {
    const TextOptions text{.file = bench_.text(), .window = 32, .max_tokens = 64};
    return evaluate({.model = model, .reference = reference, .text = text, .runtime = options.runtime})
        .comparison->kl.value;
  };
  EXPECT_THAT(divergence(result.output, bench_.model()), testing::AllOf(testing::Gt(1e-6), testing::Lt(2e-3)));
  for (const char* dense : {"dense", "dense.gguf"}) {
    export_model({.model = result.output, .output = bench_ / dense, .type = "F32", .runtime = options.runtime});
    EXPECT_LT(divergence(bench_ / dense, result.output), 1e-6) << dense;
  }

  const Analysis analysis = analyze({.model = bench_.model(),
                                     .compressed = result.output,
                                     .output = bench_ / "report.html",
                                     .instruments = {"layer_drift"},
                                     .text = bench_.text(),
                                     .tokens = 32,
                                     .runtime = options.runtime});
  const Json layers = Json::parse(analysis.json)["layer_drift"]["layers"];
  EXPECT_FALSE(layers.empty());
  for (const Json& layer : layers) EXPECT_LT(layer["relative_size"], 0.03) << layer;
}

}  // namespace
}  // namespace chmc::test
