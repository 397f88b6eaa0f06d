#include "plan/recipe.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/check.h"
#include "base/files.h"
#include "base/suggest.h"
#include "base/typed.h"
#include "grid/group_rounding.h"

namespace chmc {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recipe, grid, bpw, first_blocks, tokens, length, extra_samples, gradient_tokens,
                                   temper_sinks, shrinkage, damping, reorder, feedback, candidates, signed_scales, fold,
                                   aim, two_sided, row_shrinkage, tolerance, low_rank, power_iterations, rotate,
                                   cone_split)

namespace {

constexpr int64_t kMostRecipeBytes = int64_t{1} << 20;

const std::map<std::string, std::string_view>& built_in_recipes() {
  static const std::map<std::string, std::string_view> recipes{
#include "built_in_recipes.inc"
  };
  return recipes;
}

const std::map<std::string, Feedback>& feedback_kinds() {
  static const std::map<std::string, Feedback> kinds{
      {"strict", Feedback::kStrict}, {"block", Feedback::kBlock}, {"none", Feedback::kNone}};
  return kinds;
}

template <typename Map>
const auto& look_up(std::string_view kind, const Map& known, const std::string& name) {
  if (const auto found = known.find(lower_case(name)); found != known.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const auto& entry : known) names.push_back(entry.first);
  refuse_unknown(kind, name, names);
}

Json built_in(const std::string& name) { return Json::parse(look_up("recipe", built_in_recipes(), name)); }

const Json& example_of(const std::string& key) {
  static const Json defaults = built_in("default");
  return look_up("recipe key", defaults.get_ref<const Json::object_t&>(), key);
}

/// Sets keys of `recipe`, each to a value of the kind that configs/default.json gives it.
void overlay(Json& recipe, const Json& changes) {
  for (const auto& [key, value] : changes.items()) {
    // A switch that is null by default is left to the job.
    const Json example = example_of(key).is_null() && !value.is_null() ? Json(false) : example_of(key);
    const bool whole = value.is_number() && std::fmod(value.get<double>(), 1) == 0;
    const bool in_range = value.is_number() && value.get<double>() >= 0 && value.get<double>() <= 1e9;
    if (example.is_number() ? !in_range || (example.is_number_integer() && !whole) : value.type() != example.type()) {
      const std::string_view number = example.is_number_float() ? "number from 0 up" : "whole number from 0 up";
      refuse("recipe key {} takes a {}, not {:.60}", key, example.is_number() ? number : example.type_name(),
             json_line(value));
    }
    recipe[lower_case(key)] = value;
  }
}

/// The value is read as the kind that its key takes.
Json parse_setting(const std::string& setting) {
  const size_t equals = setting.find('=');
  if (equals == std::string::npos) refuse("a setting is KEY=VALUE, not '{}'", setting);
  const std::string key = parse_name(setting.substr(0, equals), "the key of a setting");
  const std::string text = setting.substr(equals + 1);
  const std::string what = "recipe key " + key;
  if (example_of(key).is_number_integer()) return {{key, parse_whole_number(text, what)}};
  if (example_of(key).is_number()) return {{key, parse_number(text, what)}};
  if (!example_of(key).is_string()) return {{key, parse_switch(text, what)}};
  const bool quoted = text.size() >= 2 && text.front() == '"' && text.back() == '"';
  const std::string name = quoted ? text.substr(1, text.size() - 2) : text;
  return {{key, name.empty() ? name : parse_name(name, what)}};
}

void check(const Recipe& recipe) {
  look_up("feedback", feedback_kinds(), recipe.feedback);
  if (recipe.candidates != 1 &&
      (recipe.candidates % 8 != 0 || recipe.candidates == 0 || recipe.candidates > kMostCandidates)) {
    refuse("recipe key candidates takes 1, or a multiple of 8 up to {}", kMostCandidates);
  }
  if (recipe.aim > 1) refuse("recipe key aim takes a number from 0 to 1");
  if (recipe.damping > 1 || recipe.shrinkage > 100)
    refuse("recipe key damping is at most 1, and shrinkage at most 100");
  if (recipe.length < 2) refuse("recipe key length takes 2 or more");
  if (recipe.power_iterations > 1000) refuse("recipe key power_iterations is at most 1000");
  if (recipe.extra_samples > 1000) refuse("recipe key extra_samples is at most 1000");
  if (recipe.rotate && recipe.fold) refuse("recipe keys rotate and fold exclude each other");
}

double trust(int64_t tokens, int64_t width) {
  return std::clamp(static_cast<double>(tokens) / static_cast<double>(4 * width), 1e-3, 1.0);
}

}  // namespace

Json Recipe::keys() const { return *this; }

SolverOptions Recipe::solver_options(int64_t seen_tokens, int64_t width, uint64_t seed) const {
  return {.regulariser = {.shrinkage = shrinkage / std::sqrt(trust(seen_tokens, width)), .damping = damping},
          .reorder = reorder,
          .feedback = look_up("feedback", feedback_kinds(), feedback),
          .rotate = rotate,
          .cone_split = cone_split,
          .power_iterations = power_iterations,
          .seed = seed};
}

double Recipe::trusted_aim(int64_t seen_tokens, int64_t width) const { return aim * trust(seen_tokens, width); }

Recipe load_recipe(const std::string& name_or_file, const std::vector<std::string>& settings, const Implied& implied) {
  const bool is_file =
      !built_in_recipes().contains(lower_case(name_or_file)) && name_or_file.find_first_of("./") != std::string::npos;
  Json changes = is_file ? parse_json(read_file(name_or_file, kMostRecipeBytes), name_or_file) : built_in(name_or_file);
  if (!changes.is_object()) refuse("the recipe {} is not a JSON object", name_or_file);
  Json keys = built_in("default");
  if (changes.contains("base")) {
    if (!changes["base"].is_string()) refuse("recipe key base takes the name of a built-in recipe");
    overlay(keys, built_in(changes["base"]));
    changes.erase("base");
  }
  overlay(keys, changes);
  for (const std::string& setting : settings) overlay(keys, parse_setting(setting));
  if (keys["fold"].is_null()) keys["fold"] = implied.fold && keys["rotate"] == false;
  if (keys["signed_scales"].is_null()) keys["signed_scales"] = implied.signed_scales;
  auto recipe = keys.get<Recipe>();
  recipe.name = is_file ? fs::path(name_or_file).stem().string() : lower_case(name_or_file);
  check(recipe);
  return recipe;
}

}  // namespace chmc
