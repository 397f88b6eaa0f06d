#pragma once

#include <optional>
#include <string>
#include <vector>

namespace chmc {

struct PlotPoint {
  double x = 0;
  double y = 0;
  double error = 0;   // half the length of its error bar; 0 for none
  std::string label;  // shown under the pointer
};

struct Series {
  std::string name;
  std::vector<PlotPoint> points;
  bool joined = true;  // by a line, in their order
};

struct Plot {
  std::string title;
  std::string x_label;
  std::string y_label;
  std::vector<Series> series;
  std::string reading;          // a sentence on how to read the plot
  bool log_y = false;           // points at 0 and below are then left out, as non-finite ones always are
  std::optional<double> level;  // a dashed line across the plot at this y
};

/// One value in each of some named rows.
struct RowPlot {
  std::string title;
  std::string x_label;
  std::vector<PlotPoint> rows;  // from the top; the label names the row, and y is not read
  std::string reading;
  std::optional<double> level;  // a dashed line down the plot at this x
};

// An SVG drawing with its axes and any legend, as HTML for a Page's style sheet.
std::string draw(const Plot& plot);
std::string draw_rows(const RowPlot& plot);

}  // namespace chmc
