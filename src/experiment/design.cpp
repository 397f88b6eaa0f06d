#include "experiment/design.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/check.h"
#include "base/files.h"
#include "base/suggest.h"
#include "plan/recipe.h"

namespace chmc {
namespace {

constexpr size_t kMostRuns = 100'000;
constexpr int64_t kMostGridBytes = int64_t{4} << 20;
// Each of these is held once for every run.
constexpr size_t kMostKeys = 64;
constexpr size_t kLongestSetting = 100;
constexpr size_t kLongestText = 1024;

void expect(bool holds, std::string_view key, std::string_view wanted, const Json& value) {
  if (!holds) refuse("the grid's key {} takes {}, not {:.60}", key, wanted, json_line(value));
}

/// `given` over `defaults`, which has every key that it may have.
Json completed(std::string_view what, const Json& given, Json defaults) {
  if (!given.is_object()) refuse("{} must be a JSON object, not {:.60}", what, json_line(given));
  std::vector<std::string> known;
  for (const auto& entry : defaults.items()) known.push_back(entry.key());
  for (const auto& [key, value] : given.items()) {
    if (!defaults.contains(key)) refuse_unknown(fmt::format("key of {}", what), key, known);
    defaults[key] = value;
  }
  return defaults;
}

/// One value stands for a list of it.
Json::array_t list_of(std::string_view key, const Json& value) {
  if (!value.is_array()) return Json::array_t(1, value);
  expect(!value.empty(), key, "at least one value", value);
  expect(std::set<Json>(value.begin(), value.end()).size() == value.size(), key, "each value once", value);
  return value.get<Json::array_t>();
}

std::string text_of(std::string_view key, const Json& value) {
  expect(value.is_string(), key, "a string", value);
  expect(value.get_ref<const std::string&>().size() <= kLongestText, key, fmt::format("at most {} bytes", kLongestText),
         value);
  return value.get<std::string>();
}

/// JSON has one kind of number, so 2.0 and 2e4 will do.
uint64_t whole_number_of(std::string_view key, const Json& value) {
  constexpr double kLargestExact = 0x1p53;
  const double number = value.is_number() ? value.get<double>() : -1;
  expect(value.is_number_unsigned() || (number >= 0 && number <= kLargestExact && number == std::floor(number)), key,
         "whole numbers from 0 up", value);
  return value.get<uint64_t>();
}

std::optional<int64_t> count_of(const Json& object, const std::string& key) {
  const Json& value = object.at(key);
  if (value.is_null()) return std::nullopt;
  const uint64_t count = whole_number_of(key, value);
  expect(std::in_range<int64_t>(count), key, "a smaller number", value);
  return static_cast<int64_t>(count);
}

std::string choice_of(const Json& object, const std::string& key, const std::vector<std::string>& known) {
  std::string choice = lower_case(text_of(key, object.at(key)));
  if (std::ranges::find(known, choice) == known.end()) refuse_unknown("value of " + key, choice, known);
  return choice;
}

/// Each run reads the file again, so it cannot be a pipe.
std::string file_of(const Json& object, const std::string& instead) {
  std::string file = instead.empty() ? text_of("file", object.at("file")) : instead;
  if (file == "-" || fs::is_other(file)) refuse("a sweep reads its texts many times, so {} must be a plain file", file);
  return file;
}

CalibrationOptions calibration_of(const Json& given, const std::string& file) {
  const Json keys = completed("the grid's calibration", given,
                              {{"file", ""}, {"field", ""}, {"samples", nullptr}, {"length", nullptr}});
  return {.file = file_of(keys, file),
          .field = text_of("field", keys["field"]),
          .samples = count_of(keys, "samples"),
          .length = count_of(keys, "length")};
}

TextOptions scored_text_of(const Json& given, const std::string& file) {
  const Json keys = completed("the grid's text", given, Json::parse(R"({"file": "", "field": "", "protocol": "default",
      "window": null, "stride": null, "max_tokens": null})"));
  return {.file = file_of(keys, file),
          .field = text_of("field", keys["field"]),
          .protocol = text_of("protocol", keys["protocol"]),
          .window = count_of(keys, "window"),
          .stride = count_of(keys, "stride"),
          .max_tokens = count_of(keys, "max_tokens")};
}

void check_run_count(size_t runs) {
  if (runs > kMostRuns) refuse("the grid has more than the limit of {} runs", kMostRuns);
}

/// Each variant with each of the key's values.
std::vector<Variant> crossed(const std::vector<Variant>& variants, const std::string& key, const Json& values,
                             bool named) {
  if (lower_case(key) == "bpw") refuse("all recipes of a sweep get the same bits; move bpw to the top of the grid");
  const Json::array_t list = list_of(key, values);
  check_run_count(variants.size() * list.size());
  std::vector<Variant> product;
  for (const Variant& variant : variants) {
    for (const Json& value : list) {
      Variant& next = product.emplace_back(variant);
      next.settings.push_back(key + "=" + (value.is_string() ? value.get<std::string>() : json_line(value)));
      if (next.settings.back().size() > kLongestSetting) {
        refuse("the grid's setting {:.60} is over the limit of {} bytes", next.settings.back(), kLongestSetting);
      }
      if (named) next.name += " " + next.settings.back();
    }
  }
  return product;
}

/// `entry` is a recipe's name or file, or an object of keys over its "base". Those hold against the `settings`.
std::vector<Variant> variants_of(const Json& entry, const Json& settings) {
  expect(entry.is_string() || entry.is_object(), "recipes", "names, files or objects", entry);
  Json keys = settings;
  keys.update(entry.is_string() ? Json{{"base", entry}} : entry);
  const std::string base = text_of("base", keys.value("base", Json("default")));
  const bool has_name = keys.contains("name");
  std::vector<Variant> variants{
      {.name = has_name ? text_of("name", keys["name"]) : load_recipe(base, {}).name, .recipe = base}};
  expect(!variants[0].name.empty(), "name", "at least one character", "");
  keys.erase("base");
  keys.erase("name");
  if (keys.size() > kMostKeys) refuse("a recipe of the grid has more than the limit of {} keys", kMostKeys);
  for (const auto& [key, values] : keys.items())
    variants = crossed(variants, key, values, /*named=*/values.is_array() || !has_name);
  for (Variant& variant : variants) variant.keys = load_recipe(base, variant.settings).keys();
  return variants;
}

void read_variants(const Json& grid, Design& design) {
  expect(grid["settings"].is_object(), "settings", "an object of recipe keys", grid["settings"]);
  std::set<std::string> names;
  const auto add = [&](const Variant& variant) {
    if (!names.insert(variant.name).second) refuse("the grid has two recipes named '{}'; rename one", variant.name);
    design.variants.push_back(variant);
    check_run_count(design.variants.size());
  };
  for (const Json& entry : list_of("recipes", grid["recipes"]))
    std::ranges::for_each(variants_of(entry, grid["settings"]), add);

  const Json baseline = grid["baseline"].is_null() ? Json(design.variants[0].name) : grid["baseline"];
  if (!baseline.is_object()) {
    design.baseline = text_of("baseline", baseline);
    if (!names.contains(design.baseline)) refuse_unknown("baseline", design.baseline, {names.begin(), names.end()});
    return;
  }
  const std::vector<Variant> own = variants_of(baseline, Json::object());
  expect(own.size() == 1, "baseline", "one recipe", baseline);
  design.baseline = own[0].name;
  add(own[0]);
  // First, so that each later run can be compared as soon as it is done.
  std::ranges::rotate(design.variants, design.variants.end() - 1);
}

}  // namespace

Design read_design(const SweepOptions& options) {
  const Json grid =
      completed("the grid", parse_json(read_file(options.grid, kMostGridBytes), options.grid), Json::parse(R"({
      "models": [], "recipes": "default", "settings": {}, "baseline": null, "bpw": 4.25, "format": "chmc",
      "seeds": [42, 43, 44], "vary": "both", "metric": "perplexity_ratio", "calibration": {}, "text": {}})"));
  Design design{.vary = choice_of(grid, "vary", {"svd", "data", "both"}),
                .format = choice_of(grid, "format", {"chmc", "hf", "gguf"}),
                .metric = choice_of(grid, "metric", {"perplexity_ratio", "kl"}),
                .calibration = calibration_of(grid["calibration"], options.calibration_file),
                .text = scored_text_of(grid["text"], options.text_file)};
  for (const Json& model : list_of("models", options.models.empty() ? grid["models"] : Json(options.models)))
    design.models.push_back(text_of("models", model));
  for (const Json& budget : list_of("bpw", grid["bpw"])) {
    expect(budget.is_number(), "bpw", "numbers", budget);
    design.budgets.push_back(budget.get<double>());
  }
  for (const Json& seed : list_of("seeds", grid["seeds"])) design.seeds.push_back(whole_number_of("seeds", seed));
  read_variants(grid, design);
  size_t runs = 1;
  for (const size_t count : {design.models.size(), design.budgets.size(), design.variants.size(), design.seeds.size()})
    check_run_count(runs *= count);
  return design;
}

}  // namespace chmc
