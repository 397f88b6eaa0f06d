#include "base/json.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "support/errors.h"

namespace chmc::test {
namespace {

// As Python's json.dumps(..., indent=2) writes it.
constexpr const char* kFromPython = R"({
  "a": NaN,
  "b": [
    -Infinity,
    Infinity,
    -1.5
  ],
  "c": "NaN \" Infinity \\"
}
)";

TEST(ParseJson, ReadsAndWritesPythonsNumbers) {
  const Json value = parse_json(kFromPython, "x");
  EXPECT_TRUE(std::isnan(value["a"].get<double>()));
  const double infinity = std::numeric_limits<double>::infinity();
  EXPECT_EQ(value["b"], Json({-infinity, infinity, -1.5}));
  EXPECT_EQ(value["c"], "NaN \" Infinity \\");
  EXPECT_EQ(python_json(value), kFromPython);
  EXPECT_EQ(json_line(value["b"]), "[null,null,-1.5]");
  for (const char* text : {"[nan]", "[-NaN]", "[Infinite]", "[NaNNaN]", "[\"\\", "[\"\\ud8"}) {
    EXPECT_THAT([&] { parse_json(text, "x"); }, refuses("x is not valid JSON")) << text;
  }
}

TEST(ParseJson, ReplacesHalfASurrogatePair) {
  EXPECT_EQ(parse_json(R"(["\ud83d\ude00", "a\ud83d", "\uDE00\ud83d\ud83d\ude00", "\\ud83d"])", "x"),
            Json({"😀", "a\ufffd", "\ufffd\ufffd😀", "\\ud83d"}));
}

TEST(ParseJson, RefusesAtALimitWhateverFollows) {
  EXPECT_TRUE(parse_json(std::string(128, '[') + std::string(128, ']'), "x").is_array());
  EXPECT_THAT([] { parse_json(std::string(129, '[') + "?", "x"); }, refuses("x nests deeper than 128 levels"));
  EXPECT_EQ(parse_json('"' + std::string(200, '[') + '"', "x"), std::string(200, '['));
  EXPECT_THAT([] { parse_json("[0" + std::string(size_t{1} << 23, ','), "x"); }, refuses("more than 8388608 values"));
}

}  // namespace
}  // namespace chmc::test
