#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "report/plot.h"

namespace chmc {

/// With that many significant digits, last zeros included.
std::string with_digits(double value, int digits);

struct Table {
  std::vector<std::string> headings;
  std::vector<std::vector<std::string>> rows;
  std::string folded_under;  // if set, the table stays closed until these words are clicked
};

/// Points in three dimensions, coloured by their order.
struct Cloud {
  std::string name;
  std::vector<std::array<double, 3>> points;
};

/// One HTML file that needs no other. Every string given to it is shown as text, never read as markup.
class Page {
 public:
  explicit Page(std::string_view title);

  void section(std::string_view heading);
  void sentence(std::string_view text);
  void table(const Table& table);
  /// Plots and clouds that follow each other stand side by side where there is room.
  void plot(const Plot& plot);
  void plot_rows(const RowPlot& plot);
  /// Shows one of the clouds, which the reader picks and turns; at first the middle one.
  void clouds(std::string_view title, const std::vector<Cloud>& clouds, std::string_view reading);

  std::string html() const;

 private:
  void figure(std::string_view title, std::string_view markup, std::string_view reading);

  std::string title_;
  std::string body_;
  bool has_clouds_ = false;
};

}  // namespace chmc
