#include "plan/grid_choices.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <regex>
#include <set>

#include "base/check.h"
#include "base/suggest.h"
#include "format/gguf_presets.h"
#include "format/scale_type.h"
#include "grid/ggml_grid.h"
#include "grid/int_grid.h"

namespace chmc {
namespace {

class Chooser {
 public:
  Chooser(const Model& model, FormatKind kind, const Format& format, const SizeOptions& size, const Recipe& recipe)
      : model_(model), kind_(kind), format_(format), size_(size), recipe_(recipe) {}

  std::vector<GridPtr> menu(const TensorSpec& spec) {
    std::vector<GridPtr> grids;
    for (const std::string& name : format_.menu(model_.architecture, spec)) grids.push_back(find(name));
    if (grids.empty() && spec.expert >= 0 && kind_ == FormatKind::kFolder) return ungrouped_experts(spec);
    if (grids.empty())
      note(fmt::format("rows of {} weights fit no grid of this format, and stay dense", spec.columns()),
           spec.block >= 0);
    return grids;
  }

  /// That grid, or in GGUF the nearest that fits.
  std::vector<GridPtr> only(const std::string& name, const TensorSpec& spec) {
    GridPtr grid = held(name, spec);
    if (kind_ == FormatKind::kGguf) {
      const std::string fitting = gguf_fallback_type(grid->name(), spec.columns());
      note(fmt::format("rows of {} weights do not fit {}, and are {}", spec.columns(), grid->name(),
                       fitting.empty() ? "dense" : fitting),
           fitting != grid->name());
      return fitting.empty() ? std::vector<GridPtr>() : std::vector{find(fitting)};
    }
    if (!fits(*grid, spec)) {
      std::vector<int64_t> groups;
      for (const int64_t group : {16, 32, 64, 128, 256}) {
        if (fits_all(fmt::format("int4-g{}", group))) groups.push_back(group);
      }
      refuse("{} does not fit {}, whose rows have {} weights{}; the groups that fit every layer are: {}", grid->name(),
             spec.module(), spec.columns(), shards(spec) > 1 ? fmt::format(" over {} GPUs", shards(spec)) : "",
             groups.empty() ? "0 (whole rows)" : fmt::format("{} and 0 (whole rows)", fmt::join(groups, ", ")));
    }
    const std::vector<std::string> fast = usual_grids(spec);
    if (kind_ == FormatKind::kFolder && spec.block < 0 && fast.empty())
      refuse("a folder cannot hold {} rounded", spec.module());
    note(fmt::format("transformers loads {}{}, but vLLM's common kernels do not", spec.expert >= 0 ? "experts on " : "",
                     grid->name()),
         kind_ == FormatKind::kFolder && std::ranges::count(fast, grid->name()) == 0);
    return {grid};
  }

  /// Whether the options or the recipe name one grid for all block matrices.
  bool names_grid() const { return size_.bits || !size_.type.empty() || !recipe_.grid.empty(); }

  std::string named_grid(const TensorSpec& spec) {
    if (!size_.bits) return size_.type.empty() ? recipe_.grid : size_.type;
    if (*size_.bits < 2 || *size_.bits > 8) refuse("--bits must be from 2 to 8");
    const int64_t group = size_.group ? *size_.group : default_group(spec);
    return fmt::format("int{}-{}{}", *size_.bits, group > 0 ? fmt::format("g{}", group) : "row",
                       size_.zero_points && spec.expert < 0 ? kZeroPointSuffix : "");
  }

  /// Where the budget does not cover the embedding and the head, GGUF has them at 6 to 8 bits.
  std::vector<GridPtr> unbudgeted_table(const TensorSpec& spec) {
    if (kind_ != FormatKind::kGguf) return {};
    const bool six_bits = lower_case(size_.type) != "q8_0" && find("Q6_K")->fits(spec.rows(), spec.columns());
    return only(six_bits ? "Q6_K" : "Q8_0", spec);
  }

 private:
  GridPtr find(const std::string& name) {
    GridPtr& grid = grids_[name];
    if (!grid) grid = find_grid(name, scale_type(model_), recipe_.scale_search());
    return grid;
  }

  /// The format's menu, with the symmetric twins of grids that have zero points.
  std::vector<std::string> usual_grids(const TensorSpec& spec) const {
    std::vector<std::string> names;
    for (const std::string& name : format_.menu(model_.architecture, spec)) {
      if (name.ends_with(kZeroPointSuffix)) names.push_back(name.substr(0, name.size() - kZeroPointSuffix.size()));
      names.push_back(name);
    }
    return names;
  }

  /// Refuses a grid that this format does not have, with those that it has.
  GridPtr held(const std::string& name, const TensorSpec& spec) {
    if (!grids_.contains(name) && !known_grid(name)) {
      constexpr size_t kMostSlips = 2;
      const std::vector<std::string> menu = usual_grids(spec);
      const auto slips = [&](const std::string& other) {
        return edit_distance(lower_case(name.substr(0, 40)), lower_case(other));
      };
      const auto nearest = std::ranges::min_element(menu, {}, slips);
      const bool is_near = nearest != menu.end() && slips(*nearest) <= kMostSlips;
      refuse("unknown type or grid '{:.40}'; {}{}", name, is_near ? fmt::format("did you mean '{}'? ", *nearest) : "",
             grids_taken());
    }
    GridPtr grid = find(name);
    if (!format_.holds(grid->name())) refuse("this format cannot hold the grid {}; {}", grid->name(), grids_taken());
    if (grid->name().ends_with(kZeroPointSuffix)) {
      if (!size_.zero_points) refuse("the grid {} needs --zero-points, which is for folders", grid->name());
      if (spec.expert >= 0) refuse("transformers reads no zero points for experts, so they cannot be {}", grid->name());
    }
    return grid;
  }

  std::string grids_taken() const {
    const std::string types = fmt::format("{}", fmt::join(ggml_grid_names(), ", "));
    if (kind_ == FormatKind::kGguf) return "a .gguf file takes " + types;
    if (kind_ == FormatKind::kChmc) {
      return "a .chmc file takes --bpw, --size, or a grid such as trellis, int4-g64, int8-row, column4-g128, " + types;
    }
    return "a folder takes integer weights of 2 to 8 bits: --bits 4 (W4A16), --bits 8 (W8A16), --bpw, or a grid such "
           "as int4-g64, int4-g128 or int8-row; llama.cpp's types need a .gguf file";
  }

  /// The widest that fits every layer, or else whole rows; but experts keep groups where they can.
  int64_t default_group(const TensorSpec& spec) {
    for (const int64_t group : {128, 64, 32}) {
      if (fits_all(fmt::format("int4-g{}", group))) return group;
    }
    if (spec.expert < 0 || kind_ != FormatKind::kFolder) return 0;
    return menu(spec).front()->tiling().group;
  }

  std::vector<GridPtr> ungrouped_experts(const TensorSpec& spec) {
    if (size_.tensor_parallel > 1) {
      refuse(
          "vLLM needs experts in groups of 32 or more, and none divides their share on each of {} GPUs; lower "
          "--tensor-parallel",
          size_.tensor_parallel);
    }
    return {only("int4-row", spec).front(), only("int8-row", spec).front()};
  }

  /// Tensor parallelism cuts the rows of the layers that write to the stream.
  int64_t shards(const TensorSpec& spec) const {
    return spec.role == Role::kAttentionOutput || spec.role == Role::kDown ? size_.tensor_parallel : 1;
  }

  bool fits(const Grid& grid, const TensorSpec& spec) const {
    return spec.columns() % shards(spec) == 0 && grid.fits(spec.rows(), spec.columns() / shards(spec));
  }

  bool fits_all(const std::string& name) {
    const auto [known, fresh] = fitting_all_.try_emplace(name);
    if (fresh) {
      known->second = std::ranges::all_of(model_.architecture.tensors(), [&](const TensorSpec& spec) {
        return !spec.is_block_matrix() || fits(*find(name), spec);
      });
    }
    return known->second;
  }

  void note(const std::string& message, bool applies) {
    if (applies && noted_.insert(message).second) spdlog::warn(message);
  }

  const Model& model_;
  FormatKind kind_;
  const Format& format_;
  const SizeOptions& size_;
  const Recipe& recipe_;
  std::map<std::string, GridPtr> grids_;
  std::map<std::string, bool> fitting_all_;
  std::set<std::string> noted_;
};

std::regex compile(const std::string& pattern) {
  if (pattern.size() > 1000) refuse("a --layer pattern has at most 1000 characters");
  try {
    return std::regex(pattern);
  } catch (const std::regex_error& error) {
    refuse("--layer: '{}' is not a regular expression: {}", pattern, error.what());
  }
}

void pin(const std::string& rule, std::vector<PlanItem>& items, Chooser& chooser) {
  const size_t equals = rule.rfind('=');
  if (equals == std::string::npos) refuse("--layer takes REGEX=GRID or REGEX=keep, not '{}'", rule);
  const std::regex pattern = compile(rule.substr(0, equals));
  const std::string grid = rule.substr(equals + 1);
  std::set<std::string> ties;
  int64_t matched = 0;
  for (const PlanItem& item : items) {
    if (!std::regex_search(item.spec.module(), pattern)) continue;
    ties.insert(item.tie);
    ++matched;
  }
  if (matched == 0) refuse("--layer {} matches no layer; they have names like {}", rule, items[1].spec.module());
  for (PlanItem& item : items) {
    if (!ties.contains(item.tie)) continue;
    item.choices = lower_case(grid) == "keep" ? std::vector<GridPtr>() : chooser.only(grid, item.spec);
    item.low_rank = false;
    --matched;
  }
  if (matched < 0)
    spdlog::warn("--layer {} also pins {} layers that the runtime fuses with its matches", rule, -matched);
}

/// Tied items keep the choices that all of them have.
void reconcile_ties(std::vector<PlanItem>& items) {
  std::map<std::string, std::vector<GridPtr>> common;
  for (const PlanItem& item : items) {
    std::erase_if(common.try_emplace(item.tie, item.choices).first->second,
                  [&](const GridPtr& grid) { return std::ranges::find(item.choices, grid) == item.choices.end(); });
  }
  for (PlanItem& item : items) item.choices = common[item.tie];
}

/// In a packed folder transformers looks only for packed experts, and fills dense ones with random numbers.
void check_folder_experts(const std::vector<PlanItem>& items) {
  const auto dense_expert = [](const PlanItem& item) { return item.spec.expert >= 0 && item.choices.empty(); };
  const auto rounded = [](const PlanItem& item) { return !item.choices.empty(); };
  if (std::ranges::any_of(items, dense_expert) && std::ranges::any_of(items, rounded)) {
    refuse("transformers cannot load dense experts from a quantized folder; use --layer experts=int8-g32 instead");
  }
}

}  // namespace

void choose_grids(std::vector<PlanItem>& items, const Model& model, FormatKind kind, const Format& format,
                  const SizeOptions& size, const Recipe& recipe) {
  Chooser chooser(model, kind, format, size, recipe);
  const bool named = chooser.names_grid();
  for (PlanItem& item : items) {
    if (item.spec.block < 0) {
      const bool planned = item.budgeted && (!named || kind == FormatKind::kGguf);
      item.choices = planned ? chooser.menu(item.spec) : chooser.unbudgeted_table(item.spec);
    } else if (recipe.first_blocks > 0 && item.spec.block >= recipe.first_blocks) {
      item.budgeted = false;
    } else {
      item.choices = named ? chooser.only(chooser.named_grid(item.spec), item.spec) : chooser.menu(item.spec);
      item.low_rank = recipe.low_rank && kind == FormatKind::kChmc && !item.flexible();
    }
  }
  for (const std::string& rule : size.layers) pin(rule, items, chooser);
  reconcile_ties(items);
  if (kind == FormatKind::kFolder) check_folder_experts(items);
}

}  // namespace chmc
