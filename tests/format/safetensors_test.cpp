#include "format/safetensors.h"

#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>

#include "base/files.h"
#include "base/random.h"
#include "support/errors.h"
#include "support/mutations.h"

namespace chmc::test {
namespace {

class Safetensors : public testing::Test {
 protected:
  void write_by_hand(const std::string& header, const std::string& data) const {
    std::string length(8, '\0');
    for (size_t place = 0; place < 8; ++place) length[place] = static_cast<char>(header.size() >> (8 * place));
    write_file(path_, length + header + data);
  }

  void expect_refusal(const std::string& fields, const std::string& cause) const {
    write_by_hand(R"({"a":{)" + fields + "}}", std::string(8, '\0'));
    EXPECT_THAT([&] { SafetensorsReader(path_).read_all(); }, refuses(cause)) << fields;
  }

  static TensorMap samples() {
    TensorMap tensors{{"empty", at::zeros({0, 3})}, {"scalar", at::ones({})}, {"quo\"ted", at::eye(3).t()}};
    for (const auto type :
         {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble, at::kByte, at::kChar, at::kInt, at::kLong}) {
      tensors[c10::toString(type)] = (Random(1).uniform({3, 5}) * 100).to(type);
    }
    return tensors;
  }

  TemporaryFolder folder_;
  fs::path path_ = folder_ / "x.safetensors";
};

TEST_F(Safetensors, ReadsAFileMadeByHand) {
  write_by_hand(R"({"b":{"dtype":"BF16","shape":[1,2],"data_offsets":[1,5]},"__metadata__":{"k":"v"},)"
                R"("a":{"dtype":"I8","shape":[],"data_offsets":[0,1]}}  )",
                "\xFE\x80\x3F\x20\xC0");
  const SafetensorsReader reader(path_);
  EXPECT_EQ(reader.metadata(), (StringMap{{"k", "v"}}));
  EXPECT_EQ(to_number(reader.read("a")), -2);
  EXPECT_TRUE(reader.read("b").equal(at::tensor({1.0F, -2.5F}).view({1, 2}).to(at::kBFloat16)));
  EXPECT_THAT([&] { reader.read("c"); }, refuses("no tensor c"));
}

TEST_F(Safetensors, ReadsBackWhatItWrote) {
  save_tensors(path_, samples(), {{"line", "a\nb"}});
  const SafetensorsReader reader(path_);
  EXPECT_EQ(reader.metadata().at("line"), "a\nb");
  ASSERT_EQ(reader.entries().size(), samples().size());
  for (const auto& [name, tensor] : samples()) {
    EXPECT_EQ(reader.read(name).scalar_type(), tensor.scalar_type());
    EXPECT_TRUE(reader.read(name).equal(tensor)) << name;
  }
}

TEST_F(Safetensors, RefusesHeadersThatDoNotFitTheFile) {
  expect_refusal(R"("dtype":"F32","shape":[3],"data_offsets":[0,12])", "cut short");
  expect_refusal(R"("dtype":"F32","shape":[3],"data_offsets":[0,8])", "does not fit its shape");
  expect_refusal(R"("dtype":"F32","shape":[4611686018427387906],"data_offsets":[0,8])", "does not fit its shape");
  expect_refusal(R"("dtype":"F32","shape":[0,4294967296,4294967296],"data_offsets":[0,0])", "does not fit its shape");
  expect_refusal(R"("dtype":"F32","shape":[1],"data_offsets":[8,4])", "invalid offsets");
  expect_refusal(R"("dtype":"F32","shape":[1],"data_offsets":[18446744073709551612,0])", "invalid offsets");
  expect_refusal(R"("dtype":"F32","shape":[-2],"data_offsets":[0,8])", "malformed");
  expect_refusal(R"("dtype":"F32","shape":[2.0],"data_offsets":[0,8])", "malformed");
  expect_refusal(R"("shape":[2],"data_offsets":[0,8])", "malformed");
  expect_refusal(R"("dtype":"F7","shape":[8],"data_offsets":[0,8])", "F7");
  expect_refusal(R"("dtype":"U8","shape":[8],"data_offsets":[0,8]},"b":{"dtype":"U8","shape":[1],"data_offsets":[7,8])",
                 "overlap");
  expect_refusal(R"("dtype":"U8","shape":[7],"data_offsets":[0,7])", "belong to no tensor");
  expect_refusal(R"("dtype":"U8","shape":[7],"data_offsets":[1,8])", "belong to no tensor");
  expect_refusal(fmt::format(R"("dtype":"F64","shape":{},"data_offsets":[0,8])", std::vector(33, 1)), "32 dimensions");
  expect_refusal(R"("dtype")", "not valid JSON");
}

TEST_F(Safetensors, RefusesOtherFiles) {
  write_file(path_, "version https://git-lfs.github.com/spec/v1");
  EXPECT_THAT([&] { SafetensorsReader{path_}; }, refuses("git lfs pull"));
  write_file(path_, "<!doctype html>");
  EXPECT_THAT([&] { SafetensorsReader{path_}; }, refuses("not a safetensors file"));
  write_file(path_, "abc");
  EXPECT_THAT([&] { SafetensorsReader{path_}; }, refuses("cut short"));
}

TEST_F(Safetensors, DamageIsRefusedOrStaysWithinTheFile) {
  save_tensors(path_, samples(), {{"format", "pt"}});
  const std::string intact = read_file(path_);
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    const std::string damaged = mutated(intact, intact.find("  "), random);
    fs::remove(path_);  // Replacing a file makes some file systems flush it.
    write_file(path_, damaged);
    try {
      size_t bytes = 0;
      for (const auto& [name, tensor] : SafetensorsReader(path_).read_all()) bytes += tensor.nbytes();
      EXPECT_LT(bytes, damaged.size());
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace chmc::test
