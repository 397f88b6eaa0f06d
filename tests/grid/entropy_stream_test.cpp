#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "base/random.h"
#include "format/chmc_container.h"
#include "grid/entropy_tables.h"
#include "support/entropy_rounding.h"
#include "support/errors.h"
#include "support/mutations.h"
#include "support/plain_decoder.h"

namespace chmc::test {
namespace {

Encoded stream_of(const std::string& bytes, const std::vector<int64_t>& shape) {
  return {.codec = kEntropyCodec,
          .shape = shape,
          .parts = {{"stream", at::tensor(std::vector<uint8_t>(bytes.begin(), bytes.end()))}}};
}

std::string bytes_of(const Encoded& encoded) { return std::string(container::bytes_of(encoded.parts.at("stream"))); }

Tensor decoded_plainly(const Encoded& encoded) {
  const std::string bytes = bytes_of(encoded);
  return at::tensor(plain_decode({bytes.begin(), bytes.end()})).view(encoded.shape);
}

/// Rows from off the trellis to deep in the raw bits, and a few escapes, at a loss of 1.
RoundingTask varied_task(int64_t rows, int64_t columns) {
  const Tensor index = at::arange(rows * columns, at::kDouble).view({rows, columns});
  const Tensor weights = (index.square() * 0.37).sin() + (index.remainder(97) == 50) * 20.0;
  RoundingTask task = even_task(weights.to(at::kFloat));
  task.row_weights = ((at::arange(rows, at::kFloat).remainder(6) * 4) - 2).exp2();
  return task;
}

TEST(EntropyStream, EveryTableIsAsThePageSays) {
  for (int index = 0; index < entropy::kTableWidths * entropy::kTableShapes * 2; ++index) {
    const entropy::TableChoice choice{.width = index / 16, .shape = index / 2 % 8};
    std::vector<int64_t> counts;
    for (const entropy::Table::Range& range : entropy::table(choice, index % 2).ranges) counts.push_back(range.count);
    ASSERT_EQ(counts, plain_table(choice.width, choice.shape, index % 2)) << index;
  }
}

TEST(EntropyStream, ADecoderWrittenFromThePageAgrees) {
  for (const auto& [rows, columns] : {std::pair{1, 1}, {50, 45}, {1030, 9}, {7, 1060}}) {
    const Encoded plain = round_entropy(varied_task(rows, columns), 1).encoded;
    EXPECT_TRUE(decoded_plainly(plain).equal(decode(plain))) << rows;
    const Encoded factored = round_entropy(varied_task(rows, columns), 1, 2).encoded;
    EXPECT_TRUE(decoded_plainly(factored).allclose(decode(factored), 1e-5, 1e-5)) << rows;
  }
}

TEST(EntropyStream, BlocksSideBySideAndAboveEachOtherRoundTrip) {
  const EntropyRounded rounded = round_entropy(even_task(Random(1).normal({1030, 1030})), 0.01);
  EXPECT_TRUE(decode(rounded.encoded).equal(rounded.values));
}

// Written by version 1 from varied_task(12, 34) at rank 1. Files in the world depend on this staying readable.
constexpr std::string_view kGoldenHex =
    "71000000ba6456a51130c01cdbdb46719dd0f217e4211e78751e1e24e0169645758ab8ba5ce0abe4d1c5d43b0a17220016f6474af5f12b7f"
    "e77f6717dfe7e75ac33f1746192e16c77ddc67186d7653b5893ecf812c3ee1be93b114d951f74be50920a658a9e99a6472bedb4701867f95"
    "161742830010f27000704965001bf67201ae7904009d530100e1b10400b7276901f901020030040100540f5445423b040018c8f50f7b8303"
    "00a6d92a00f04723542c3c5d54a6a908005033d00386f7bb09db3b02006d213300a67a150051517001142601006910ea062306a824470a89"
    "27b72c2d790aaa0300cd03cd8c795101008fa24266569d8ec70e12cd7344be275268fea6b727e217d2a0ad7c9d91fcccc9862bd6d821ddd9"
    "57c50205da8425e40c0315a9300d35c58a594d0c3ead370c20889c4abbb49753200f319e20194d0970c421654fb7ab5301ed5e4b87fe4771"
    "8f26d32e6d4d1038162b5176af6d5652a75131a4631fb889b0d7b0b57d63edcafeb7a34fea0c261a093cf7b75810de3500e26e7e7f4133c1"
    "4f254d6000dbe8f83836e8d3e0ac90b699";

TEST(EntropyStream, AStreamOfVersionOneStillDecodes) {
  std::string bytes;
  for (size_t place = 0; place < kGoldenHex.size(); place += 2) {
    bytes += static_cast<char>(std::stoi(std::string(kGoldenHex.substr(place, 2)), nullptr, 16));
  }
  const RoundingTask task = varied_task(12, 34);
  const Tensor values = decode(stream_of(bytes, {12, 34}));
  EXPECT_LT(to_number(((values - task.weights).square().mean(1) * task.row_weights / 2).max()), 4);
  EXPECT_NEAR(to_number(values.abs().sum()), 294.8773, 1e-3);
}

TEST(EntropyStream, RefusesAnotherShapeOrType) {
  Encoded encoded = round_entropy(varied_task(12, 34), 1).encoded;
  EXPECT_THAT([&] { decode(stream_of(bytes_of(encoded), {34, 12})); }, refuses("34 x 12"));
  EXPECT_THAT([&] { decode(stream_of(bytes_of(encoded) + "xx", {12, 34})); }, refuses("damaged"));
  encoded.parts["stream"] = encoded.parts["stream"].to(at::kFloat);
  EXPECT_THAT([&] { decode(encoded); }, refuses("uint8"));
}

TEST(EntropyStream, DamageIsRefusedOrGivesAMatrixOfTheRightShape) {
  const Encoded intact = round_entropy(varied_task(24, 70), 1, 2).encoded;
  const std::string bytes = bytes_of(intact);
  std::mt19937 random(1);
  int refused = 0;
  constexpr int kTrials = 4000;
  for (int trial = 0; trial < kTrials; ++trial) {
    try {
      EXPECT_EQ(decode(stream_of(mutated(bytes, trial % 2 == 0 ? 200 : bytes.size(), random), intact.shape)).sizes(),
                at::IntArrayRef(intact.shape));
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, kTrials * 3 / 4);  // Only the container's checksum guards the raw bits.
}

}  // namespace
}  // namespace chmc::test
