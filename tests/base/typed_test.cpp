#include "base/typed.h"

#include <gtest/gtest.h>

#include <map>

#include "base/files.h"
#include "base/suggest.h"
#include "support/errors.h"

namespace chmc::test {
namespace {

TEST(Typed, NumbersAreReadAsMeant) {
  const std::map<std::string, double> cases{
      {"4.25", 4.25},  {".5", 0.5},         {"5.", 5},  {"+2", 2},           {"010", 10},         {"1E-3", 1e-3},
      {"1_000", 1000}, {" 0.05\r\n", 0.05}, {"-1", -1}, {"\u22120.5", -0.5}, {"1e\u22122", 0.01}, {"3\u00a0", 3}};
  for (const auto& [text, value] : cases) EXPECT_EQ(parse_number(text, "--x"), value) << text;
}

TEST(Typed, OtherNumbersAreRefusedByName) {
  for (const char* text : {"",    " ",         "0,05", "1,000", "1 000", "1'000", "0_05",   "NaN", "nan(1)",
                           "inf", "-Infinity", "0x10", "0b1",   "0o7",   "1e999", "1e-999", "1e",  ".",
                           "e3",  "5%",        "16k",  "1/2",   "1.2.3", "--1",   "4f"}) {
    EXPECT_THAT([&] { parse_number(text, "--x"); }, refuses("--x")) << text;
    EXPECT_THAT([&] { parse_whole_number(text, "--x"); }, refuses("--x")) << text;
  }
}

TEST(Typed, WholeNumbersAreExact) {
  const std::map<std::string, int64_t> cases{{"010", 10},
                                             {"08", 8},
                                             {"1e3", 1000},
                                             {"2.5e1", 25},
                                             {"100e-2", 1},
                                             {"4.0", 4},
                                             {"0.0", 0},
                                             {"-0", 0},
                                             {"-7", -7},
                                             {"16_384", 16384},
                                             {"9223372036854775807", INT64_MAX}};
  for (const auto& [text, value] : cases) EXPECT_EQ(parse_whole_number(text, "--x"), value) << text;
  EXPECT_EQ(parse_unsigned("18446744073709551615", "--x"), UINT64_MAX);
  for (const char* text : {"4.5", "20.000", "1e-1", "18446744073709551616", "1e30", "-1"}) {
    EXPECT_THAT([&] { parse_unsigned(text, "--x"); }, refuses("--x")) << text;
  }
}

TEST(Typed, SizesNeedAUnitForAFraction) {
  EXPECT_EQ(parse_bytes("1_500 MB\r", "--x"), 1'500'000'000);
  EXPECT_EQ(parse_bytes("0.5\u00a0GiB", "--x"), 1 << 29);
  for (const char* text : {"4.2", "4,2GB", "-1GB", "0x10", "1e999GB", "0", "GB", ""}) {
    EXPECT_THAT([&] { parse_bytes(text, "--x"); }, refuses("--x")) << text;
  }
}

TEST(Typed, PathsAreWhatAShellHasExpanded) {
  const std::map<std::string, std::string> refused{
      {"~/x", "expand"},         {"~", "expand"},     {"~anna/x", "expand"},
      {"$HOME/x", "expand"},     {"s3://a/b", "URL"}, {"--force", "option"},
      {"\u2014force", "option"}, {"\r", "empty"},     {"a\nb", "one line"}};
  for (const auto& [text, cause] : refused) EXPECT_THAT([&] { parse_path(text, "--x"); }, refuses(cause)) << text;
  for (const char* text : {"./~", "a~/b c", "-", "c:/x"}) EXPECT_EQ(parse_path(text, "--x"), text);
  EXPECT_EQ(parse_path("out.gguf\r", "--x"), "out.gguf");
  const TemporaryFolder folder;
  write_file(folder / "notes ", "");
  EXPECT_EQ(parse_path((folder / "notes ").string(), "--x"), folder / "notes ");
}

TEST(Typed, OnlyANearNameIsSuggested) {
  EXPECT_THAT([] { refuse_unknown("type", "q4km", {"qjl", "Q4_K_M"}); }, refuses("did you mean 'Q4_K_M'"));
  EXPECT_THAT([] { refuse_unknown("type", "AWQ", {"qjl", "Q4_K_M"}); }, refuses("'AWQ' (known: qjl, Q4_K_M)"));
}

}  // namespace
}  // namespace chmc::test
