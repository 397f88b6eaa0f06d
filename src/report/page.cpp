#include "report/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "report/markup.h"

namespace chmc {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 1100px; margin: 2em auto;
       padding: 0 1em; overflow-wrap: break-word }
h1 { font-size: 1.7em }
h2 { margin-top: 1.6em; border-bottom: 1px solid #ccc }
h3 { font-size: 1em; margin: 0 0 .3em }
figure { display: inline-block; vertical-align: top; width: 520px; max-width: 100%; margin: .5em 24px 1em 0 }
figcaption { color: #555; font-size: .9em }
.table { overflow-x: auto; margin: .8em 0 }
table { border-collapse: collapse; font-size: .9em; font-variant-numeric: tabular-nums }
th, td { padding: .15em .7em; text-align: right; border-bottom: 1px solid #e4e4e4 }
th:first-child, td:first-child { text-align: left }
summary { cursor: pointer; color: #0072b2 }
svg { font-size: 12px }
svg text { fill: #444 }
svg circle { fill: currentColor; fill-opacity: .8 }
svg polyline, svg .bar { fill: none; stroke: currentColor; stroke-width: 1.5 }
svg .grid { stroke: #e8e8e8 }
svg .axis { stroke: #666 }
svg .level { stroke: #666; stroke-dasharray: 5 4 }
.legend { margin: 0 0 .4em; padding: 0; font-size: .85em; text-align: center }
.legend li { display: inline-block; margin: 0 .6em }
.legend i { display: inline-block; width: .75em; height: .75em; margin-right: .35em; border-radius: 50% }
canvas { display: block; width: 100%; margin: .3em 0; border: 1px solid #ccc; cursor: grab; touch-action: none }
</style>
)";

constexpr std::string_view kCloudScript = R"(<script>
for (const canvas of document.querySelectorAll('canvas')) {
  const menu = canvas.previousElementSibling, pen = canvas.getContext('2d');
  menu.selectedIndex = menu.length >> 1;
  let yaw = 0.6, pitch = 0.4, zoom = 1;
  const place = ([x, y, z]) => {
    const across = x * Math.cos(yaw) + z * Math.sin(yaw), depth = z * Math.cos(yaw) - x * Math.sin(yaw);
    const up = y * Math.cos(pitch) - depth * Math.sin(pitch), scale = 0.47 * canvas.height * zoom;
    return [canvas.width / 2 + across * scale, canvas.height / 2 - up * scale];
  };
  const draw = () => {
    pen.clearRect(0, 0, canvas.width, canvas.height);
    pen.font = '22px sans-serif';
    pen.strokeStyle = pen.fillStyle = '#777';
    for (const axis of [0, 1, 2]) {
      const end = sign => place([0, 1, 2].map(other => other === axis ? sign / zoom : 0));
      pen.beginPath();
      pen.moveTo(...end(-1));
      pen.lineTo(...end(1));
      pen.stroke();
      pen.fillText(axis + 1, ...end(1));
    }
    JSON.parse(menu.value).forEach((point, index, all) => {
      pen.fillStyle = `hsla(${210 + 180 * index / all.length}, 80%, 45%, 0.65)`;
      pen.beginPath();
      pen.arc(...place(point), 5, 0, 2 * Math.PI);
      pen.fill();
    });
  };
  canvas.onpointermove = event => {
    if (!event.buttons) return;
    yaw += event.movementX / 100;
    pitch += event.movementY / 100;
    draw();
  };
  canvas.onwheel = event => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoom *= event.deltaY < 0 ? 1.25 : 0.8;
    draw();
  };
  menu.onchange = () => {
    zoom = 1;
    draw();
  };
  draw();
}
</script>
)";

std::string table_row(std::string_view tag, const std::vector<std::string>& cells) {
  std::string row = "<tr>";
  for (const std::string& cell : cells) row += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
  return row + "</tr>\n";
}

/// A JSON array of the points, scaled so that all but the furthest hundredth lie in the unit ball.
std::string unit_points(const Cloud& cloud) {
  std::vector<double> radii{1e-30};
  for (const auto& [x, y, z] : cloud.points) radii.push_back(std::max(radii[0], std::hypot(x, y, z)));
  std::ranges::sort(radii);
  const double radius = radii[radii.size() - 1 - (radii.size() / 100)];
  std::string list;
  for (const auto& [x, y, z] : cloud.points) {
    list += fmt::format("{}[{:.3g},{:.3g},{:.3g}]", list.empty() ? "" : ",", x / radius, y / radius, z / radius);
  }
  return "[" + list + "]";
}

}  // namespace

std::string with_digits(double value, int digits) {
  std::string text = fmt::format("{:#.{}g}", value, digits);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

Page::Page(std::string_view title) : title_(escaped(title)) {}

void Page::section(std::string_view heading) { body_ += fmt::format("<h2>{}</h2>\n", escaped(heading)); }

void Page::sentence(std::string_view text) { body_ += fmt::format("<p>{}</p>\n", escaped(text)); }

void Page::table(const Table& table) {
  std::string rows = table_row("th", table.headings);
  for (const std::vector<std::string>& row : table.rows) rows += table_row("td", row);
  const std::string whole = fmt::format("<div class=\"table\"><table>\n{}</table></div>\n", rows);
  body_ += table.folded_under.empty()
               ? whole
               : fmt::format("<details><summary>{}</summary>{}</details>\n", escaped(table.folded_under), whole);
}

void Page::plot(const Plot& plot) { figure(plot.title, draw(plot), plot.reading); }

void Page::plot_rows(const RowPlot& plot) { figure(plot.title, draw_rows(plot), plot.reading); }

void Page::clouds(std::string_view title, const std::vector<Cloud>& clouds, std::string_view reading) {
  std::string options;
  for (const Cloud& cloud : clouds) {
    options += fmt::format("<option value=\"{}\">{}</option>\n", unit_points(cloud), escaped(cloud.name));
  }
  figure(title,
         fmt::format(R"(<select aria-label="{}">{}</select><canvas width="1040" height="600"></canvas>)",
                     escaped(title), options),
         reading);
  has_clouds_ = true;
}

void Page::figure(std::string_view title, std::string_view markup, std::string_view reading) {
  body_ += fmt::format("<figure><h3>{}</h3>{}<figcaption>{}</figcaption></figure>\n", escaped(title), markup,
                       escaped(reading));
}

std::string Page::html() const {
  return fmt::format("{0}<title>{1}</title></head>\n<body>\n<h1>{1}</h1>\n{2}{3}</body></html>\n", kHead, title_, body_,
                     has_clouds_ ? kCloudScript : "");
}

}  // namespace chmc
