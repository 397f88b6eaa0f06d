#include "format/folder_layout.h"

#include <array>
#include <string_view>
#include <utility>

#include "base/check.h"
#include "model/settings.h"

namespace chmc {
namespace {

constexpr std::array<std::pair<std::string_view, at::ScalarType>, 3> kFloatTypes{
    {{"bfloat16", at::kBFloat16}, {"float16", at::kHalf}, {"float32", at::kFloat}}};

}  // namespace

at::ScalarType config_float_type(const Json& config) {
  const Settings settings(config);
  const std::string key = settings.has("dtype") ? "dtype" : "torch_dtype";
  if (!settings.has(key)) return at::kFloat;
  std::string given = settings.text(key);
  if (given.starts_with("torch.")) given.erase(0, given.find('.') + 1);
  if (given == "half" || given == "float") return given == "half" ? at::kHalf : at::kFloat;
  for (const auto& [name, type] : kFloatTypes) {
    if (given == name) return type;
  }
  settings.reject(key, "bfloat16, float16 or float32");
}

Json with_float_type(Json config, at::ScalarType type) {
  for (const auto& [name, known] : kFloatTypes) {
    if (known != type) continue;
    config["dtype"] = name;
    config["torch_dtype"] = name;
    return config;
  }
  fail("a model cannot have the type {}", c10::toString(type));
}

}  // namespace chmc
