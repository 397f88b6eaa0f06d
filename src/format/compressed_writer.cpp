#include "format/compressed_writer.h"

#include <fmt/ranges.h>

#include <map>
#include <regex>
#include <set>
#include <vector>

#include "base/suggest.h"

namespace chmc {
namespace {

// The runtimes rename experts in memory (Mixtral's w1 may be asked for as gate_proj), and transformers finds the
// experts' scheme by the word "experts" in a pattern.
constexpr const char* kExpertsTarget = R"(re:.*\.experts\.\d+\.(gate_proj|up_proj|down_proj|w1|w2|w3)$)";

/// Matches a layer's name within a block. SGLang asks for a fused layer by its own name, which the first member covers.
std::string pattern_of(const std::string& layer) {
  const std::string escaped = std::regex_replace(layer, std::regex(R"(\.)"), R"(\.)");
  return std::regex_replace(std::regex_replace(escaped, std::regex(R"(\bq_proj$)"), "(q|qkv)_proj"),
                            std::regex(R"(\bgate_proj$)"), "(gate|gate_up)_proj");
}

/// The layers that have one codec, as targets. These go by name, never by class: some releases of vLLM try a class
/// before the names of a fused layer's members.
class Targets {
 public:
  void add(const TensorSpec& matrix) {
    const std::string module = matrix.module();
    if (matrix.expert >= 0) {
      whole_.insert(kExpertsTarget);
    } else if (matrix.block < 0) {
      whole_.insert(module);
    } else {
      const std::string number = fmt::format(".{}.", matrix.block);
      blocks_[module.substr(module.find(number) + number.size())].push_back(matrix.block);
    }
  }

  Json list(int64_t all_blocks) const {
    Json targets = whole_;
    for (const auto& [layer, blocks] : blocks_) {
      const std::string numbers =
          std::ssize(blocks) == all_blocks ? R"(\d+)" : fmt::format("({})", fmt::join(blocks, "|"));
      targets.push_back(fmt::format(R"(re:.*\.{}\.{}$)", numbers, pattern_of(layer)));
    }
    return targets;
  }

 private:
  std::set<std::string> whole_;
  std::map<std::string, std::vector<int>> blocks_;  // by the layer's name within a block
};

Json weights_config(const PackedScheme& scheme) {
  return {{"num_bits", scheme.bits},
          {"type", "int"},
          {"symmetric", scheme.symmetric},
          {"strategy", scheme.group > 0 ? "group" : "channel"},
          {"group_size", scheme.group > 0 ? Json(scheme.group) : Json()},
          {"dynamic", false},
          {"actorder", nullptr}};
}

}  // namespace

std::optional<PackedScheme> scheme_of_grid(const std::string& grid) {
  static const std::regex kName("int([2-8])-(?:row|g([1-9][0-9]{0,5}))(-zp)?");
  const std::string name = lower_case(grid);
  std::smatch match;
  if (!std::regex_match(name, match, kName)) return std::nullopt;
  return PackedScheme{
      .bits = std::stoi(match[1]), .group = match[2].matched ? std::stoi(match[2]) : 0, .symmetric = !match[3].matched};
}

Json quantization_config(const StoredModel& model) {
  const Architecture& architecture = model.source.architecture;
  std::map<std::string, Targets> by_codec;
  for (const TensorSpec& spec : architecture.tensors()) {
    const bool linear = spec.shape.size() == 2 && spec.role != Role::kEmbedding;
    if (linear || model.codec(spec) != kDenseCodec) by_codec[model.codec(spec)].add(spec);
  }
  if (!architecture.head) by_codec[kDenseCodec].add({.name = std::string(kHeadModule) + ".weight"});
  Json config{{"quant_method", "compressed-tensors"},
              {"format", kPackedFormat},
              {"quantization_status", "compressed"},
              {"ignore", by_codec[kDenseCodec].list(architecture.blocks())}};
  Json& groups = config["config_groups"];
  for (const auto& [codec, targets] : by_codec) {
    const std::optional<PackedScheme> scheme = scheme_of_grid(codec);
    if (!scheme) continue;
    const std::string name = fmt::format("group_{}", groups.size());
    groups[name] = {{"targets", targets.list(architecture.blocks())},
                    {"format", kPackedFormat},
                    {"weights", weights_config(*scheme)}};
  }
  return config;
}

}  // namespace chmc
