#include "analysis/sections.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "analysis/rows.h"

namespace chmc {
namespace {

std::string text(const Json& object, const std::string& path) {
  const Json& value = object.at(pointer(path));
  if (value.is_number_float()) return with_digits(value.get<double>(), 4);
  return value.is_string() ? value.get<std::string>() : value.dump();
}

/// Such as "12.5 → 13", or the first alone where there is no compressed model.
std::string change(const Json& object, const std::string& path) {
  return text(object, "pre/" + path) + (object.contains("post") ? " → " + text(object, "post/" + path) : "");
}

std::ranges::minmax_result<Json> extreme_rows(const Json& rows, const std::string& path) {
  return std::ranges::minmax(rows.get_ref<const Json::array_t&>(), {},
                             [&](const Json& row) { return number(row, path); });
}

std::string range_text(const Json& rows, const std::string& path) {
  const auto [least, most] = extreme_rows(rows, path);
  return text(least, path) + " to " + text(most, path);
}

PlotPoint point_of(const Json& row, const std::string& x, const std::string& y) {
  return {.x = number(row, x),
          .y = number(row, y),
          .error = row.value(y + "_error", 0.0),
          .label = row.value("name", std::string())};
}

Series series_of(std::string name, const Json& rows, const std::string& x, const std::string& y) {
  Series series{.name = std::move(name)};
  for (const Json& row : rows) series.points.push_back(point_of(row, x, y));
  return series;
}

/// A series for each value of the key `group`.
std::vector<Series> grouped(const Json& rows, const std::string& group, const std::string& x, const std::string& y,
                            bool joined) {
  std::vector<Series> all;
  for (const Json& row : rows) {
    auto series = std::ranges::find(all, text(row, group), &Series::name);
    if (series == all.end()) series = all.insert(all.end(), {.name = text(row, group), .joined = joined});
    series->points.push_back(point_of(row, x, y));
  }
  return all;
}

/// Paths, each with a heading or with the name of a series.
using Columns = std::vector<std::pair<std::string, std::string>>;

/// Leaves out the columns that the rows lack, as they do without a compressed model.
Columns present(Columns columns, const Json& rows) {
  std::erase_if(columns, [&](const auto& column) { return !rows.front().contains(pointer(column.first)); });
  return columns;
}

Columns both_models(const std::string& figure) {
  return {{"pre/" + figure, "original"}, {"post/" + figure, "compressed"}};
}

/// Draws these columns against the block into `plot`, and shows it if any of them is there.
void plot_blocks(Page& page, const Json& blocks, const Columns& columns, Plot plot) {
  plot.x_label = "block";
  for (const auto& [path, name] : present(columns, blocks))
    plot.series.push_back(series_of(name, blocks, "block", path));
  if (!plot.series.empty()) page.plot(plot);
}

void plot_layers(Page& page, const Json& layers, const std::string& path, Plot plot) {
  plot.x_label = "block";
  plot.series = grouped(layers, "kind", "block", path, /*joined=*/false);
  page.plot(plot);
}

void add_table(Page& page, const Json& rows, const Columns& columns, const std::string& folded_under = "All figures") {
  Table table{.rows = std::vector<std::vector<std::string>>(rows.size()), .folded_under = folded_under};
  for (const auto& [path, heading] : present(columns, rows)) {
    table.headings.push_back(heading);
    for (size_t row = 0; row < rows.size(); ++row) table.rows[row].push_back(text(rows[row], path));
  }
  page.table(table);
}

void add_loss_table(Page& page, const Json& rows, Columns columns) {
  columns.insert(
      columns.end(),
      {{"perplexity", "perplexity"}, {"perplexity_ratio", "ratio"}, {"kl", "KL"}, {"same_top", "same top token"}});
  add_table(page, rows, columns, "");
}

std::string open_section(Page& page, std::string_view heading, std::string finding) {
  page.section(heading);
  page.sentence(finding);
  return finding;
}

void plot_loops(Page& page, const Json& block) {
  Plot plot{.title = "Loops at block " + text(block, "block"),
            .x_label = "loops, the longest-lived first",
            .y_label = "lifetime",
            .reading = "A loop that stands far above the rest is a hole in the cloud; a smooth slope is noise."};
  for (const auto& [path, name] : present(both_models("h1"), Json::array({block}))) {
    Series& series = plot.series.emplace_back(Series{.name = name, .joined = false});
    for (const Json& loop : block.at(pointer(path))) {
      series.points.push_back(
          {.x = static_cast<double>(series.points.size() + 1), .y = number(loop, "1") - number(loop, "0")});
    }
  }
  page.plot(plot);
}

Columns with_and_without_first(const std::string& figure) {
  Columns columns = both_models(figure);
  columns.emplace_back("pre/" + figure + "_without_first", "original, without first tokens");
  return columns;
}

std::vector<Cloud> clouds_of(const Json& blocks, const std::string& key) {
  std::vector<Cloud> clouds;
  for (const Json& block : blocks) clouds.push_back({.name = "block " + text(block, "block"), .points = block[key]});
  return clouds;
}

}  // namespace

std::string show_cone(Page& page, const Json& result) {
  const Json& blocks = result["blocks"];
  std::string finding = open_section(
      page, "The cone of activations",
      fmt::format("Across the blocks, d90 is {}; without each sequence's first token it is {}. The mean cosine is {}.",
                  range_text(blocks, "pre/d90"), range_text(blocks, "pre/d90_without_first"),
                  range_text(blocks, "pre/mean_cosine")));
  plot_blocks(page, blocks, with_and_without_first("d90"),
              {.title = "Axes that hold 90% of the variance",
               .y_label = "d90",
               .reading = "Low means that a block's outputs vary along few axes. Where the line without each "
                          "sequence's first token lies far higher, that token's huge activations are the cause."});
  plot_blocks(page, blocks, with_and_without_first("top3_share"),
              {.title = "Variance in the top three axes",
               .y_label = "share",
               .reading = "Near 1, the cloud of that block shows nearly all of its variance."});
  page.clouds("The cloud on its top three axes", clouds_of(blocks, "projection"),
              "Each point is a token of the original model, blue early in the text and orange late. Drag to turn the "
              "cloud, and scroll with Ctrl held to zoom.");
  page.clouds("The same without first tokens", clouds_of(blocks, "projection_without_first"),
              "First tokens can claim axis 1 for themselves, which leaves the rest flat. Here they take no part.");
  plot_blocks(page, blocks, both_models("mean_cosine"),
              {.title = "Mean cosine between tokens",
               .y_label = "cosine",
               .reading = "0 is a cloud spread in all directions, and 1 a cone narrowed to a line."});
  add_table(page, blocks,
            {{"block", "block"},
             {"pre/d90", "d90"},
             {"post/d90", "compressed"},
             {"pre/d90_without_first", "without first"},
             {"pre/top3_share", "top three"},
             {"post/top3_share", "compressed"},
             {"pre/top3_share_without_first", "without first"},
             {"pre/mean_cosine", "cosine"},
             {"post/mean_cosine", "compressed"}});
  return finding;
}

std::string show_weight_spectrum(Page& page, const Json& result) {
  Json layers = result["layers"];
  std::string finding = open_section(page, "Spectra of the weights",
                                     fmt::format("The median effective rank is {}, the least {}; the median d90 is {}.",
                                                 change(result, "effective_rank/median"),
                                                 change(result, "effective_rank/least"), change(result, "d90/median")));
  plot_layers(page, layers, "pre/effective_rank",
              {.title = "Effective rank of each matrix",
               .y_label = "effective rank",
               .reading = "Only a matrix near the bottom could be replaced by low-rank factors."});
  if (result.contains("post")) {
    for (Json& layer : layers)
      layer["gain"] = number(layer, "post/effective_rank") - number(layer, "pre/effective_rank");
    plot_layers(page, layers, "gain",
                {.title = "Its change under compression",
                 .y_label = "compressed − original",
                 .reading = "Rounding noise fills the tail of a spectrum and lifts a point; a point far below the line "
                            "has lost directions.",
                 .level = 0});
  }
  add_table(page, layers,
            {{"name", "layer"},
             {"pre/effective_rank", "effective rank"},
             {"post/effective_rank", "compressed"},
             {"pre/d90", "d90"},
             {"post/d90", "compressed"}});
  return finding;
}

std::string show_block_drift(Page& page, const Json& result) {
  const Json& blocks = result["blocks"];
  std::string finding = open_section(
      page, "Drift of the blocks' outputs",
      fmt::format("d90 is {}; {} of {} blocks pass. Verdict on a low-rank repair: {}.", range_text(blocks, "d90"),
                  text(result, "counts/pass"), blocks.size(), text(result, "verdict")));
  plot_blocks(
      page, blocks, {{"relative_size", ""}},
      {.title = "Size of the drift",
       .y_label = "mean length, over the output's",
       .reading = "How far the compressed model has strayed after each block: a jump marks a block that hurts."});
  plot_blocks(
      page, blocks, {{"d90", ""}},
      {.title = "Axes that hold 90% of the drift",
       .y_label = "d90",
       .reading = "A low-rank patch could undo only a drift below the dashed line; above 50 the verdict is stop.",
       .level = 30});
  plot_blocks(page, blocks, {{"overlap", "overlap of the top 10 axes"}, {"cap30", "energy in the cone's top 30 axes"}},
              {.title = "Does the drift follow the cone?",
               .y_label = "share",
               .reading = "A block passes only with an overlap above the dashed line; below 0.3 the verdict is stop.",
               .level = 0.5});
  add_table(page, blocks,
            {{"block", "block"},
             {"relative_size", "size"},
             {"d90", "d90"},
             {"cap30", "cap30"},
             {"overlap", "overlap"},
             {"verdict", "verdict"}});
  return finding;
}

std::string show_layer_drift(Page& page, const Json& result) {
  const Json& layers = result["layers"];
  const Json worst = extreme_rows(layers, "relative_size").max;
  std::string finding = open_section(
      page, "Drift of each layer",
      !result.contains("d90")
          ? (result["unjudged"] == 0 ? "No layer drifts." : "No layer that enough tokens reach drifts.")
          : fmt::format(
                "The median d90 is {}; {} of {} layers pass. Verdict: {}. The largest relative error is {}, in {}.",
                text(result, "d90/median"), text(result, "passing"), text(result, "drifting"), text(result, "verdict"),
                text(worst, "relative_size"), text(worst, "name")));
  plot_layers(
      page, layers, "relative_size",
      {.title = "Error of each layer's outputs",
       .y_label = "error, over the output",
       .reading = "Every layer is given the original model's inputs, so a high point is that layer's own doing."});
  plot_layers(page, layers, "d90",
              {.title = "Axes that hold 90% of that error",
               .y_label = "d90",
               .reading = "Low-rank repairs are worth pursuing if half of the layers lie on or below the dashed line.",
               .level = 30});
  add_table(page, layers, {{"name", "layer"}, {"relative_size", "size"}, {"d90", "d90"}, {"tokens", "tokens"}});
  return finding;
}

std::string show_accumulation(Page& page, const Json& result) {
  Json steps = result["steps"];
  std::string finding =
      open_section(page, "Accumulation of the loss",
                   fmt::format("The perplexity ratio goes from {} with {} of the blocks compressed to {} with all {}.",
                               text(steps.front(), "perplexity_ratio"), text(steps.front(), "blocks"),
                               text(steps.back(), "perplexity_ratio"), text(steps.back(), "blocks")));
  Json from_none = steps;
  from_none.insert(from_none.begin(), Json{{"blocks", 0}, {"perplexity_ratio", 1}, {"kl", 0}});
  page.plot({.title = "Perplexity with the first k blocks compressed",
             .x_label = "k",
             .y_label = "ratio to the original",
             .series = {series_of("", from_none, "blocks", "perplexity_ratio")},
             .reading = "A straight line means that all blocks add alike to the loss. Bars are standard errors.",
             .level = 1});
  page.plot({.title = "KL with the first k blocks compressed",
             .x_label = "k",
             .y_label = "nats a token",
             .series = {series_of("", from_none, "blocks", "kl")},
             .reading = "The same with less noise: the steepest stretch holds the blocks that most deserve more bits.",
             .level = 0});
  steps.emplace_back(result["whole"])["blocks"] = "all, with the embedding and head";
  add_loss_table(page, steps, {{"blocks", "blocks compressed"}});
  return finding;
}

std::string show_topology(Page& page, const Json& result) {
  const Json& blocks = result["blocks"];
  std::string finding = open_section(
      page, "Topology of the activations",
      fmt::format("Summed over the blocks, b1 is {}{}.", change(result, "b1_sum"),
                  result.contains("cosine") ? "; a token keeps a cosine of " + text(result, "cosine") : ""));
  plot_blocks(
      page, blocks, both_models("b0"),
      {.title = "Separate pieces",
       .y_label = "b0",
       .reading = "Tokens are joined up to the median distance to a nearest neighbour; fewer pieces mean larger "
                  "clusters."});
  plot_blocks(
      page, blocks, both_models("b1"),
      {.title = "Loops",
       .y_label = "b1",
       .reading = "Loops that are open at that distance; where the counts are small, so is what a gap proves."});
  plot_loops(page, blocks[blocks.size() / 2]);
  plot_blocks(page, blocks, {{"w1_h0", "pieces (H0)"}, {"w1_h1", "loops (H1)"}},
              {.title = "Change of shape",
               .y_label = "W1",
               .reading = "How far births and deaths moved under compression, in the units of the activations, which "
                          "grow with depth. Zeros are not drawn.",
               .log_y = true});
  add_table(page, blocks,
            {{"block", "block"},
             {"pre/epsilon", "ε*"},
             {"pre/b0", "b0"},
             {"post/b0", "compressed"},
             {"pre/b1", "b1"},
             {"post/b1", "compressed"},
             {"w1_h0", "W1 of H0"},
             {"w1_h1", "W1 of H1"},
             {"cosine", "cosine"}});
  return finding;
}

std::string show_kv_cache(Page& page, const Json& result) {
  const Json& runs = result["runs"];
  std::string losses;
  for (const Json& run : runs) {
    if (run["bits"] != runs.back()["bits"]) continue;
    losses += fmt::format("{}{} with {}", losses.empty() ? "" : ", ", text(run, "kl"), text(run, "method"));
  }
  std::string finding = open_section(page, "Rounding the keys and values",
                                     fmt::format("At {} bits the KL is {}.", text(runs.back(), "bits"), losses));
  page.plot({.title = "KL with a rounded cache",
             .x_label = "stored bits a value",
             .y_label = "nats a token",
             .series = grouped(runs, "method", "stored_bits", "kl", /*joined=*/true),
             .reading = "Lower and further left is better. The weights are the original's, and scales count as bits.",
             .log_y = true});
  page.plot({.title = "Perplexity with a rounded cache",
             .x_label = "stored bits a value",
             .y_label = "ratio to the original",
             .series = grouped(runs, "method", "stored_bits", "perplexity_ratio", /*joined=*/true),
             .reading = "On the dashed line the rounding costs nothing. Bars are standard errors.",
             .log_y = true,
             .level = 1});
  add_loss_table(page, runs, {{"method", "method"}, {"bits", "bits"}, {"stored_bits", "stored bits"}});
  return finding;
}

}  // namespace chmc
