#include "report/page.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

namespace chmc {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Not;

/// The number after each occurrence of `prefix`.
std::vector<double> numbers_after(const std::string& text, const std::string& prefix) {
  std::vector<double> numbers;
  for (size_t at = text.find(prefix); at != std::string::npos; at = text.find(prefix, at + 1)) {
    numbers.push_back(std::stod(text.substr(at + prefix.size(), 20)));
  }
  return numbers;
}

TEST(Page, KeepsEveryStringAsText) {
  const std::string name = "<b x=\"1\">";
  Page page(name);
  page.section(name);
  page.sentence(name);
  page.table({.headings = {name}, .rows = {{name}}, .folded_under = name});
  page.plot({.title = name,
             .x_label = name,
             .y_label = name,
             .series = {{.name = name, .points = {{.x = 0, .y = 1, .label = name}, {.x = 0, .y = 2}}}},
             .reading = name});
  page.plot_rows({.title = name, .x_label = name, .rows = {{.label = name}}, .reading = name});
  page.clouds(name, {{.name = name, .points = {{0, 3, 4}}}}, name);
  const std::string html = page.html();
  EXPECT_THAT(html, Not(HasSubstr("<b ")));
  EXPECT_THAT(html, Not(HasSubstr("x=\"1\"")));
  EXPECT_THAT(html, HasSubstr("<h1>&#60;b x=&#34;1&#34;&#62;</h1>"));
  EXPECT_THAT(html, HasSubstr("[[0,0.6,0.8]]"));
  EXPECT_THAT(html, Not(HasSubstr("://")));
}

TEST(Plot, PlacesPointsInProportion) {
  const std::string svg =
      draw({.series = {{.points = {{.x = 0, .y = 1}, {.x = 1, .y = 10}, {.x = 4, .y = 100}}}}, .log_y = true});
  const std::vector<double> xs = numbers_after(svg, "cx=\"");
  const std::vector<double> ys = numbers_after(svg, "cy=\"");
  ASSERT_EQ(xs.size(), 3);
  EXPECT_THAT((xs[1] - xs[0]) / (xs[2] - xs[0]), DoubleNear(0.25, 1e-3));
  EXPECT_THAT((ys[1] - ys[0]) / (ys[2] - ys[0]), DoubleNear(0.5, 1e-3));
  EXPECT_LT(ys[2], ys[0]);
  for (const char* tick : {">1<", ">10<", ">100<", ">4<"}) EXPECT_THAT(svg, HasSubstr(tick));
}

TEST(Plot, PlacesRowsFromTheTopWithTheirIntervals) {
  const std::string svg = draw_rows({.rows = {{.x = 2, .error = 1}, {.x = 1}, {.x = 5}}, .level = 5});
  const std::vector<double> xs = numbers_after(svg, "cx=\"");
  ASSERT_EQ(xs.size(), 3);
  EXPECT_THAT((xs[0] - xs[1]) / (xs[2] - xs[1]), DoubleNear(0.25, 1e-3));
  EXPECT_TRUE(std::ranges::is_sorted(numbers_after(svg, "cy=\"")));
  EXPECT_EQ(numbers_after(svg, R"("bar" d="M)")[0], xs[1]);
  EXPECT_EQ(numbers_after(svg, R"("level" d="M)")[0], xs[2]);
}

TEST(Plot, LeavesOutWhatCannotBeDrawn) {
  const double infinity = std::numeric_limits<double>::infinity();
  const Series series{.points = {{.y = std::nan("")}, {.y = infinity}, {.y = 0}, {.y = 2, .error = 5}}};
  const std::string svg = draw({.series = {series, {}}, .log_y = true});
  EXPECT_EQ(numbers_after(svg, "cx=\"").size(), 1);
  EXPECT_THAT(svg, HasSubstr("class=\"bar\""));
  for (const std::string& drawing : {svg, draw({})}) {
    EXPECT_THAT(drawing, Not(testing::AnyOf(HasSubstr("nan"), HasSubstr("inf"))));
  }
}

}  // namespace
}  // namespace chmc
