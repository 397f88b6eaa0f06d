#include "report/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "report/markup.h"

namespace chmc {
namespace {

// The frame around the data, in pixels.
constexpr double kLeft = 68;
constexpr double kRight = 508;
constexpr double kTop = 10;
constexpr double kBottom = 250;
constexpr double kLetterWidth = 7;
constexpr double kRowHeight = 20;

// Okabe and Ito's colours, which stay apart for colour-blind readers, with grey for their yellow.
constexpr std::array<std::string_view, 8> kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                                   "#e69f00", "#56b4e9", "#000000", "#999999"};

/// Maps values to pixels, with a margin around those that it was made for.
class Axis {
 public:
  Axis(std::vector<double> values, bool logarithmic, double first_pixel, double last_pixel)
      : logarithmic_(logarithmic), first_pixel_(first_pixel), last_pixel_(last_pixel) {
    std::erase_if(values, [&](double value) { return !std::isfinite(scaled(value)); });
    if (values.empty()) values.push_back(1);
    whole_ = std::ranges::all_of(values, [](double value) { return value == std::round(value); });
    low_ = scaled(std::ranges::min(values));
    high_ = scaled(std::ranges::max(values));
    const double size = std::max(std::abs(low_), std::abs(high_));
    const double margin = high_ - low_ > 1e-6 * size ? (high_ - low_) / 20 : (size > 0 ? size / 10 : 1);
    low_ -= margin;
    high_ += margin;
  }

  /// Values beyond the axis land on its ends.
  double operator()(double value) const {
    const double share = (scaled(logarithmic_ ? std::max(value, 0.0) : value) - low_) / (high_ - low_);
    return std::lerp(first_pixel_, last_pixel_, std::clamp(share, 0.0, 1.0));
  }

  std::vector<double> ticks() const {
    if (!logarithmic_) return round_numbers(low_, high_, whole_);
    if (high_ - low_ < 1) return round_numbers(std::pow(10, low_), std::pow(10, high_), whole_);
    std::vector<double> ticks;
    for (const double power : round_numbers(std::floor(low_), high_, /*whole=*/true)) {
      ticks.push_back(std::pow(10, power));
      if (high_ - low_ < 3) ticks.push_back(3 * ticks.back());
    }
    std::erase_if(ticks, [&](double tick) { return scaled(tick) < low_ || scaled(tick) > high_; });
    return ticks;
  }

 private:
  double scaled(double value) const { return logarithmic_ ? std::log10(value) : value; }

  /// Up to eight multiples of 1, 2 or 5 times a power of ten.
  static std::vector<double> round_numbers(double low, double high, bool whole) {
    const double least = std::max((high - low) / 7, whole ? 1.0 : 0.0);
    const double unit = std::pow(10, std::floor(std::log10(least)));
    constexpr std::array<double, 4> kFactors{1, 2, 5, 10};
    const double step = unit * *std::lower_bound(kFactors.begin(), kFactors.end() - 1, least / unit);
    std::vector<double> numbers;
    for (int index = 0; index < 8; ++index) {
      if (const double number = (std::ceil(low / step) + index) * step; number <= high) numbers.push_back(number);
    }
    return numbers;
  }

  bool logarithmic_;
  double first_pixel_;
  double last_pixel_;
  bool whole_ = false;
  double low_ = 0;
  double high_ = 0;
};

struct Axes {
  Axis x;
  Axis y;
};

Plot drawable_part(Plot plot) {
  for (Series& series : plot.series) {
    std::erase_if(series.points, [&](const PlotPoint& point) {
      return !std::isfinite(point.x) || !std::isfinite(plot.log_y ? std::log(point.y) : point.y);
    });
  }
  return plot;
}

Axes axes_of(const Plot& plot) {
  std::vector<double> xs;
  std::vector<double> ys;
  for (const Series& series : plot.series) {
    for (const PlotPoint& point : series.points) {
      xs.push_back(point.x);
      ys.insert(ys.end(), {point.y - point.error, point.y, point.y + point.error});
    }
  }
  if (plot.level) ys.push_back(*plot.level);
  return {.x = Axis(xs, false, kLeft, kRight), .y = Axis(ys, plot.log_y, kBottom, kTop)};
}

std::string line(std::string_view kind, double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", kind, x1, y1, x2, y2);
}

std::string text(std::string_view words, double x, double y, std::string_view anchor, int degrees = 0) {
  return fmt::format(R"x(<text transform="translate({:.1f} {:.1f}) rotate({})" text-anchor="{}">{}</text>)x", x, y,
                     degrees, anchor, escaped(words));
}

std::string dot(double x, double y, std::string_view label, double value) {
  return fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{}: {:.5g}</title></circle>)", x, y,
                     escaped(label), value);
}

/// A whole drawing, whose frame stops at `right` and `bottom`.
std::string drawing(std::string_view title, double right, double bottom, std::string_view shapes) {
  return fmt::format(R"(<svg role="img" aria-label="{}" viewBox="0 0 {} {}">{}</svg>)", escaped(title), right + 12,
                     bottom + 44, shapes);
}

std::string coloured(std::string_view colour, std::string_view shapes) {
  return fmt::format(R"(<g color="{}">{}</g>)", colour, shapes);
}

std::string draw_x_axis(const Axis& axis, std::string_view label, double left, double right, double bottom) {
  std::string svg;
  for (const double tick : axis.ticks()) {
    svg += line("grid", axis(tick), kTop, axis(tick), bottom);
    svg += text(fmt::format("{:.7g}", tick), axis(tick), bottom + 16, "middle");
  }
  return svg + line("axis", left, bottom, right, bottom) + text(label, (left + right) / 2, bottom + 36, "middle");
}

std::string draw_axes(const Plot& plot, const Axes& axes) {
  std::string svg;
  for (const double tick : axes.y.ticks()) {
    svg += line("grid", kLeft, axes.y(tick), kRight, axes.y(tick));
    svg += text(fmt::format("{:.7g}", tick), kLeft - 6, axes.y(tick) + 4, "end");
  }
  svg += draw_x_axis(axes.x, plot.x_label, kLeft, kRight, kBottom);
  if (plot.level) svg += line("level", kLeft, axes.y(*plot.level), kRight, axes.y(*plot.level));
  return svg + line("axis", kLeft, kTop, kLeft, kBottom) + text(plot.y_label, 12, (kTop + kBottom) / 2, "middle", -90);
}

std::string draw_series(const Series& series, const Axes& axes) {
  std::string path;
  std::string marks;
  for (const PlotPoint& point : series.points) {
    const double x = axes.x(point.x);
    const double y = axes.y(point.y);
    path += fmt::format("{:.1f},{:.1f} ", x, y);
    if (point.error > 0 && std::isfinite(point.error)) {
      marks += line("bar", x, axes.y(point.y - point.error), x, axes.y(point.y + point.error));
    }
    marks += dot(x, y, point.label.empty() ? series.name : point.label, point.y);
  }
  return (series.joined ? fmt::format(R"(<polyline points="{}"/>)", path) : "") + marks;
}

}  // namespace

std::string draw(const Plot& plot) {
  const Plot shown = drawable_part(plot);
  const Axes axes = axes_of(shown);
  std::string svg = draw_axes(shown, axes);
  std::string legend;
  for (size_t index = 0; index < shown.series.size(); ++index) {
    const std::string_view colour = kColours.at(index % kColours.size());
    svg += coloured(colour, draw_series(shown.series[index], axes));
    if (shown.series[index].name.empty()) continue;
    legend += fmt::format(R"(<li><i style="background:{}"></i>{}</li>)", colour, escaped(shown.series[index].name));
  }
  return drawing(plot.title, kRight, kBottom, svg) + fmt::format(R"(<ul class="legend">{}</ul>)", legend);
}

std::string draw_rows(const RowPlot& plot) {
  constexpr double kLeastWidth = 280;  // of the frame; long names widen the drawing
  std::vector<double> xs;
  double left = kLeft;
  for (const PlotPoint& row : plot.rows) {
    xs.insert(xs.end(), {row.x - row.error, row.x + row.error});
    left = std::max(left, kLetterWidth * static_cast<double>(row.label.size() + 1));
  }
  if (plot.level) xs.push_back(*plot.level);
  const double right = std::max(kRight, left + kLeastWidth);
  const double bottom = kTop + (kRowHeight * static_cast<double>(plot.rows.size()));
  const Axis axis(xs, false, left, right);
  std::string svg = draw_x_axis(axis, plot.x_label, left, right, bottom);
  if (plot.level) svg += line("level", axis(*plot.level), kTop, axis(*plot.level), bottom);
  double y = kTop + (kRowHeight / 2);
  for (const PlotPoint& row : plot.rows) {
    svg += text(row.label, left - 6, y + 4, "end") + line("grid", left, y, right, y);
    svg += line("bar", axis(row.x - row.error), y, axis(row.x + row.error), y) + dot(axis(row.x), y, row.label, row.x);
    y += kRowHeight;
  }
  return drawing(plot.title, right, bottom, coloured(kColours[0], svg));
}

}  // namespace chmc
