#include "plan/request.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "base/check.h"
#include "base/suggest.h"
#include "format/gguf_presets.h"
#include "grid/ggml_grid.h"
#include "plan/grid_choices.h"

namespace chmc {
namespace {

constexpr double kDefaultBpw = 4.25;
constexpr const char* kDefaultPreset = "Q4_K_S";
constexpr double kLeastFlexibleBpw = 1;

bool names_preset(const std::string& type) {
  const auto among = [&](const std::vector<std::string>& names) {
    return std::ranges::any_of(names, [&](const std::string& name) { return lower_case(name) == lower_case(type); });
  };
  if (type.empty() || among(ggml_grid_names())) return false;
  if (among(gguf_preset_names())) return true;
  std::vector<std::string> known = ggml_grid_names();
  std::ranges::copy(gguf_preset_names(), std::back_inserter(known));
  refuse_unknown("type", type, known);
}

/// The same wishes with presets and defaults spelt out.
SizeOptions spelt_out(SizeOptions size, const Model& model, FormatKind kind, const Recipe& recipe) {
  const auto given = std::ranges::count(
      std::array{size.bpw.has_value(), size.bytes.has_value(), size.bits.has_value(), !size.type.empty()}, true);
  if (given > 1) refuse("--bpw, --size, --bits and --type exclude each other");
  if (size.group && !size.bits) refuse("--group needs --bits");
  if (size.bpw && !(*size.bpw > 0 && *size.bpw <= 32)) refuse("--bpw must be above 0 and at most 32");
  if (size.zero_points && kind != FormatKind::kFolder) refuse("--zero-points is for folders only");
  if (size.bits && kind == FormatKind::kGguf) refuse("GGUF has types in place of --bits; use --type, such as Q4_0");
  if (given == 0 && recipe.bpw > 0) size.bpw = recipe.bpw;
  if (given == 0 && !size.bpw && recipe.grid.empty()) {
    if (kind == FormatKind::kGguf) {
      size.type = kDefaultPreset;
    } else {
      size.bpw = kDefaultBpw;
    }
  }
  if (kind == FormatKind::kGguf && names_preset(size.type))
    size.bytes = gguf_preset_bytes(model, std::exchange(size.type, ""));
  return size;
}

int64_t least_bytes(const PlanItem& item) {
  if (item.flexible()) return std::llround(kLeastFlexibleBpw * static_cast<double>(item.spec.count()) / 8);
  int64_t least = item.choices.empty() ? item.dense_bytes : std::numeric_limits<int64_t>::max();
  for (const GridPtr& grid : item.choices) least = std::min(least, item.bytes_on(*grid));
  return least + item.rank_bytes();
}

void set_budget(PlanRequest& request, const SizeOptions& size, bool named_by_user) {
  int64_t least = 0;
  int64_t weights = 0;
  int64_t outside = request.other_bytes;
  for (const PlanItem& item : request.items) {
    (item.budgeted ? least : outside) += least_bytes(item);
    weights += item.budgeted ? item.spec.count() : 0;
  }
  if (size.bytes) request.budget = *size.bytes - outside;
  if (size.bpw) request.budget = static_cast<int64_t>(*size.bpw * static_cast<double>(weights) / 8);
  if (!request.budget) {
    if (request.has_flexible()) refuse("the entropy-coded grid takes its size from --bpw or --size");
    return;
  }
  if (*request.budget >= least) return;
  const double least_bpw = std::ceil(8e4 * static_cast<double>(least) / static_cast<double>(weights)) / 1e4;
  const std::string smallest = size.bytes ? fmt::format("--size {} ({})", least + outside, size_text(least + outside))
                                          : fmt::format("--bpw {}", least_bpw);
  if (named_by_user) {
    const char* const elsewhere = request.has_flexible() ? "" : "; a .chmc file goes down to about 1.5 bits";
    refuse("that size is too small: the least that this model takes in this format is {}{}", smallest,
           std::ranges::any_of(request.items, &PlanItem::low_rank) ? ", or less with --set low_rank=false" : elsewhere);
  }
  spdlog::warn("this model's shapes do not allow the default size; taking the smallest, {}", smallest);
  request.budget = least;
}

/// On a CPU and on Intel's GPUs vLLM takes only 4 bits, and a single wider layer keeps the whole folder from loading.
/// So 8 bits enter the plan only with a budget beyond what the finest 4-bit grids take.
void keep_to_four_bits(PlanRequest& request, bool zero_points) {
  const double finest_bits = zero_points ? 4.625 : 4.5;  // in groups of 32
  const auto is_wide = [](const GridPtr& grid) { return !grid->name().starts_with("int4"); };
  int64_t most = 0;
  for (const PlanItem& item : request.items) {
    if (!item.budgeted) continue;
    int64_t finest = least_bytes(item);
    for (const GridPtr& grid : item.choices) finest = std::max(finest, is_wide(grid) ? 0 : item.bytes_on(*grid));
    most += std::max(finest, static_cast<int64_t>(finest_bits * static_cast<double>(item.spec.count()) / 8));
  }
  if (request.budget > most) return;
  for (PlanItem& item : request.items) {
    if (item.choices.size() > 1) std::erase_if(item.choices, is_wide);
  }
}

}  // namespace

bool PlanRequest::has_flexible() const { return std::ranges::any_of(items, &PlanItem::flexible); }

bool PlanRequest::has_choices() const {
  return has_flexible() || std::ranges::any_of(items, [](const PlanItem& item) { return item.choices.size() > 1; });
}

bool PlanRequest::rounds_tables() const {
  return std::ranges::any_of(items, [](const PlanItem& item) { return item.spec.block < 0 && !item.choices.empty(); });
}

PlanRequest make_request(const Model& model, FormatKind kind, const Format& format, const SizeOptions& size,
                         const Recipe& recipe) {
  const SizeOptions wishes = spelt_out(size, model, kind, recipe);
  if (recipe.rotate && kind != FormatKind::kChmc) refuse("only a .chmc file can hold rotated weights");
  PlanRequest request{.other_bytes = model.side_files.empty() ? 0 : format.overhead_bytes(model)};
  for (const TensorSpec& spec : model.architecture.tensors()) {
    const bool is_table = spec.role == Role::kEmbedding || spec.role == Role::kHead;
    if (!is_table && !spec.is_block_matrix()) {
      request.other_bytes += format.dense_bytes(model, spec);
      continue;
    }
    request.items.push_back({.spec = spec,
                             .dense_bytes = format.dense_bytes(model, spec),
                             .tie = format.tie(spec),
                             .budgeted = !is_table || wishes.bytes.has_value(),
                             .rotated = recipe.rotate});
  }
  choose_grids(request.items, model, kind, format, wishes, recipe);
  set_budget(request, wishes, /*named_by_user=*/size.bpw || size.bytes || !size.layers.empty());
  if (kind == FormatKind::kFolder) keep_to_four_bits(request, size.zero_points);
  if (recipe.gradient_tokens == 0 && (request.has_flexible() || request.rounds_tables())) {
    refuse("this output needs sensitivities, so the recipe key gradient_tokens must be above 0");
  }
  return request;
}

}  // namespace chmc
