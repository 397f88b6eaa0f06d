#include "chmc/export.h"

#include <spdlog/spdlog.h>

#include <array>
#include <cmath>

#include "base/check.h"
#include "base/runtime.h"
#include "base/suggest.h"
#include "format/open.h"
#include "model/finite.h"
#include "model/float_type.h"
#include "pipeline/destination.h"
#include "solver/sweep.h"

namespace chmc {
namespace {

struct ExportType {
  std::string_view name;
  at::ScalarType floats;
  bool rounds = false;  // matrices go on the grid of this name where it fits
};

constexpr std::array<ExportType, 4> kTypes{{{.name = "F32", .floats = at::kFloat},
                                            {.name = "F16", .floats = at::kHalf},
                                            {.name = "BF16", .floats = at::kBFloat16},
                                            {.name = "Q8_0", .floats = at::kHalf, .rounds = true}}};

ExportType find_type(const std::string& name, at::ScalarType otherwise) {
  std::vector<std::string> names;
  for (const ExportType& type : kTypes) {
    if (name.empty() ? type.floats == otherwise : lower_case(name) == lower_case(type.name)) return type;
    names.emplace_back(type.name);
  }
  refuse_unknown("type", name, names);
}

/// The type that adds least error and still runs. Dense weights mostly have one already.
at::ScalarType default_floats(const Model& model, FormatKind kind) {
  if (model.float_type == at::kFloat) return at::kFloat;
  const HalfUse use = kind == FormatKind::kGguf ? HalfUse::kProducts : HalfUse::kEverything;
  // Rounding decoded weights to bfloat16 would add as much error as an 8-bit grid.
  if (model.quantized) return runs_in_half(model, use) ? at::kHalf : at::kFloat;
  if (model.read(model.architecture.sublayers[0].outputs[0].weight).scalar_type() != at::kHalf) return model.float_type;
  const bool from_gguf = format_kind(model.files.front()) == FormatKind::kGguf;
  // Weights in float16 are known to run so only where they came from.
  if (from_gguf ? kind == FormatKind::kGguf : model.float_type == at::kHalf) return at::kHalf;
  return (from_gguf || kind == FormatKind::kGguf) && runs_in_half(model, use) ? at::kHalf : at::kBFloat16;
}

void warn_without_tokenizer(const Model& model) {
  for (const char* name : {"tokenizer.json", "tokenizer.model", "tekken.json", "tiktoken.model", "vocab.json"}) {
    if (model.side_files.contains(name)) return;
  }
  spdlog::warn("{} has no tokenizer that chmc knows of, so the output has none", model.name);
}

Encoded converted(const Model& model, const TensorSpec& spec, at::ScalarType floats, const Grid* grid) {
  const Tensor values = model.read(spec);
  const double peak = checked_peak(model, spec, values);
  const double largest = grid != nullptr ? grid->largest_weight() : to_number(at::full({}, peak).to(floats));
  if (grid != nullptr ? peak > largest : !std::isfinite(largest)) {
    refuse("tensor {} holds a weight of {:.3g}, too large for that type; use --type BF16 or F32", spec.name, peak);
  }
  if (grid == nullptr) return encode_dense(values.to(floats));
  return round_to_nearest(values.to(at::kFloat), *grid).encoded;
}

}  // namespace

ExportResult export_model(const ExportOptions& options) {
  start_runtime(options.runtime);
  const FormatKind kind = format_kind(Destination(options.output, options.force, {options.model}).path());
  if (kind == FormatKind::kChmc) refuse("a .chmc file is written by chmc-quantize; export to a folder or a .gguf file");
  if (find_type(options.type, at::kFloat).rounds && kind != FormatKind::kGguf)
    refuse("only GGUF has the type {}", options.type);
  const auto format = make_format(kind, {.split_bytes = options.split_bytes, .pre_tokenizer = options.pre_tokenizer});
  const Model model = open_model(options.model);
  if (kind == FormatKind::kGguf) format->check(model);
  const Destination destination(options.output, options.force, paths_of(model, options.model));
  warn_without_tokenizer(model);

  const ExportType type = find_type(options.type, options.type.empty() ? default_floats(model, kind) : at::kFloat);
  const GridPtr grid = type.rounds ? find_grid(std::string(type.name), at::kFloat, {.candidates = 8}) : nullptr;
  const auto grid_of = [&](const TensorSpec& spec) {
    const bool is_matrix = spec.is_block_matrix() || spec.role == Role::kEmbedding || spec.role == Role::kHead;
    return grid && is_matrix && grid->fits(spec.rows(), spec.columns()) ? grid.get() : nullptr;
  };
  const auto tensor = [&](const TensorSpec& spec) {
    const bool stays_wide = kind == FormatKind::kGguf &&
                            (spec.shape.size() == 1 || spec.role == Role::kRouter || spec.role == Role::kPositions);
    return converted(model, spec, stays_wide ? at::kFloat : type.floats, grid_of(spec));
  };
  StoredModel stored{.source = model, .tensor = tensor, .codec = [&](const TensorSpec& spec) {
                       return grid_of(spec) != nullptr ? grid->name() : kDenseCodec;
                     }};
  stored.source.float_type = type.floats;
  const Destination::Written written = destination.write(*format, stored);
  return {.output = written.path.string(), .type = std::string(type.name), .file_bytes = written.bytes};
}

}  // namespace chmc
