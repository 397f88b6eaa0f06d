#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <xxhash.h>

#include <functional>
#include <future>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "base/files.h"
#include "format/chmc_container.h"
#include "format/format.h"
#include "format/open.h"
#include "support/entropy_rounding.h"
#include "support/errors.h"
#include "support/mutations.h"
#include "support/tiny_model.h"

namespace chmc::test {
namespace {

const std::string kQuery = "model.layers.0.self_attn.q_proj.weight";

/// A matrix of several parts whose sizes leave the later ones unaligned.
Encoded with_odd_factors(Encoded encoded) {
  encoded.parts[kLeftPart] = at::ones({encoded.shape[0], 1}, at::kHalf);
  encoded.parts[kRightPart] = at::full({1, encoded.shape[1]}, 0.25, at::kFloat);
  encoded.parts["a"] = at::ones({3}, at::kByte);
  return encoded;
}

class ChmcFile : public testing::Test {
 protected:
  void make(const std::string& family = "llama", bool coded = true) {
    write_tiny_model(folder_ / family, tiny_config(family));
    stored_.source = open_model((folder_ / family).string());
    stored_.source.side_files["templates/binary.bin"] = std::string("a\0\xFF", 3);
    for (const TensorSpec& spec : stored_.source.architecture.tensors()) {
      const Tensor values = stored_.source.read(spec).to(at::kFloat).contiguous();
      Encoded& encoded = tensors_[spec.name];
      encoded = coded && spec.shape.size() == 2 ? round_entropy(even_task(values), 1e-5).encoded : encode_dense(values);
      if (coded && spec.role == Role::kUp && !spec.is_bias()) encoded = with_odd_factors(encoded);
    }
    written_ = format_->write(stored_, path_);
  }

  bool has_the_weights(const Model& model) const {
    return std::ranges::all_of(stored_.source.architecture.tensors(), [&](const TensorSpec& spec) {
      return model.read(spec).to(at::kFloat).equal(decode(tensors_.at(spec.name)));
    });
  }

  /// Changes the file as a faulty writer would: the header's checksum is right.
  void rewrite(const std::function<void(TensorMap&, StringMap&)>& change) const {
    format_->write(stored_, path_);
    const SafetensorsReader reader(path_);
    TensorMap entries = reader.read_all();
    StringMap metadata = reader.metadata();
    change(entries, metadata);
    metadata["chmc.checksum"] = container::metadata_checksum(metadata);
    save_tensors(path_, entries, metadata);
  }

  /// With these contents in chmc.files.
  void rewrite_files(const std::string& joined) const {
    rewrite([&](TensorMap& entries, StringMap& metadata) {
      const container::Entry entry = container::join_parts(container::compress_files(joined));
      entries["chmc.files"] = entry.data;
      metadata["chmc.files"] = entry.description.text();
    });
  }

  void expect_refusal(const std::string& cause) const {
    EXPECT_THAT([&] { has_the_weights(open_chmc(path_)); }, testing::AllOf(refuses(cause), refuses("model.chmc")));
  }

  TemporaryFolder folder_;
  fs::path path_ = folder_ / "model.chmc";
  std::unique_ptr<Format> format_ = chmc_format();
  std::map<std::string, Encoded> tensors_;
  StoredModel stored_{.tensor = [this](const TensorSpec& spec) { return tensors_.at(spec.name); },
                      .codec = [this](const TensorSpec& spec) { return tensors_.at(spec.name).codec; },
                      .record = {{"recipe", "default"}}};
  int64_t written_ = 0;
};

TEST_F(ChmcFile, EveryFamilyComesBackAtExactlyTheForeseenSize) {
  for (const std::string& family : tiny_families()) {
    make(family);
    const Model model = open_model(path_.string());
    EXPECT_TRUE(has_the_weights(model)) << family;
    EXPECT_EQ(model.config, stored_.source.config);
    EXPECT_EQ(model.side_files, stored_.source.side_files);
    EXPECT_EQ(model.float_type, at::kBFloat16);
    EXPECT_TRUE(model.quantized);
    int64_t bytes = format_->overhead_bytes(stored_.source);
    for (const TensorSpec& spec : model.architecture.tensors()) {
      const Encoded& encoded = tensors_.at(spec.name);
      bytes += encoded.codec == kDenseCodec ? format_->dense_bytes(model, spec) : encoded.bytes();
    }
    EXPECT_EQ(written_, bytes) << family;
    EXPECT_EQ(fs::file_size(path_), bytes) << family;
  }
}

TEST_F(ChmcFile, DenseTensorsArePlainSafetensors) {
  make("llama", /*coded=*/false);
  EXPECT_FALSE(open_chmc(path_).quantized);
  EXPECT_TRUE(SafetensorsReader(path_).read(kQuery).equal(decode(tensors_.at(kQuery)).to(at::kBFloat16)));
}

TEST_F(ChmcFile, TheHeaderIsAsThePageSays) {
  make();
  const auto hash = [](const void* bytes, size_t count) { return fmt::format("{:016x}", XXH3_64bits(bytes, count)); };
  StringMap metadata = SafetensorsReader(path_).metadata();
  const Tensor stream = tensors_.at(kQuery).parts.at("stream");
  EXPECT_EQ(metadata[kQuery],
            fmt::format("trellis 64x64 {} stream:uint8:{}", hash(stream.data_ptr(), stream.nbytes()), stream.nbytes()));
  EXPECT_EQ(metadata["chmc.version"], "1");
  EXPECT_EQ(metadata["chmc.float_type"], "bfloat16");
  EXPECT_EQ(metadata["chmc.record"], R"({"recipe":"default"})");
  const std::string checksum = metadata.extract("chmc.checksum").mapped();
  std::string text;
  for (const auto& [key, value] : metadata) text += fmt::format("{}{}{}{}", key, '\0', value, '\0');
  EXPECT_EQ(checksum, hash(text.data(), text.size()));
}

TEST_F(ChmcFile, TheLongestRecordCanBeAddedInPlace) {
  make();
  stored_.record = std::string((kMaxRecordBytes / 2) - 1, '"');
  format_->annotate(stored_, path_);
  EXPECT_EQ(fs::file_size(path_), written_);
  EXPECT_EQ(SafetensorsReader(path_).metadata().at("chmc.record"), stored_.record.dump());
  EXPECT_TRUE(has_the_weights(open_chmc(path_)));
}

TEST_F(ChmcFile, SeveralThreadsReadAtOnce) {
  make();
  const Model model = open_chmc(path_);
  std::vector<std::future<bool>> readers(4);
  for (auto& reader : readers) reader = std::async(std::launch::async, [&] { return has_the_weights(model); });
  for (auto& reader : readers) EXPECT_TRUE(reader.get());
}

TEST_F(ChmcFile, RefusesWhatItCannotRead) {
  make();
  const auto describe_as = [&](const std::string& before, const std::string& after) {
    rewrite([&](TensorMap&, StringMap& metadata) {
      metadata[kQuery].replace(metadata[kQuery].find(before), before.size(), after);
    });
  };
  rewrite([](TensorMap&, StringMap& metadata) { metadata["chmc.version"] = "2"; });
  expect_refusal("version 2, but this chmc reads version 1");
  rewrite([](TensorMap&, StringMap& metadata) { metadata.erase("chmc.version"); });
  expect_refusal("not a whole .chmc file");
  rewrite([](TensorMap& entries, StringMap&) { entries.erase(kQuery); });
  expect_refusal("no tensor " + kQuery);
  rewrite([](TensorMap& entries, StringMap&) { entries[kQuery][100] += 1; });
  expect_refusal(kQuery + ": its checksum does not match");
  describe_as("64x64", "32x128");
  expect_refusal("has the shape [32, 128]");
  describe_as("trellis", "lattice");
  expect_refusal("lattice");
  describe_as("uint8:", "uint8:1");
  expect_refusal("do not add up");
  describe_as("uint8:", "uint8:4294967296x4294967296x");
  expect_refusal("too large");
  describe_as("uint8", "uint7");
  expect_refusal("uint7");
}

TEST_F(ChmcFile, SideFilesStayInsideTheFolder) {
  make();
  rewrite_files(container::join_files({.config = stored_.source.config}) + fmt::format("../x{0}1{0}y", '\0'));
  expect_refusal("outside");
  stored_.source.side_files["../x"] = "y";
  EXPECT_THAT([&] { format_->check(stored_.source); }, refuses("outside"));
}

TEST_F(ChmcFile, PrivatePathsInAFileAreNotPassedOn) {
  make();
  Json config = stored_.source.config;
  config["_name_or_path"] = "/home/alice/run";
  rewrite_files(container::join_files(
      {.config = config, .side_files = {{"tokenizer_config.json", R"({"a": [{"b": "/home/alice"}], "c": 1})"}}}));
  const Model model = open_chmc(path_);
  EXPECT_EQ(model.config, stored_.source.config);
  EXPECT_EQ(Json::parse(model.side_files.at("tokenizer_config.json")), Json::parse(R"({"a": [{}], "c": 1})"));
}

TEST_F(ChmcFile, FilesAreRefusedByTheirSizesBeforeTheyAreUnpacked) {
  make();
  std::string joined = container::join_files({.config = stored_.source.config});
  rewrite_files(fmt::format("config.json{0}20000000{0}", '\0'));
  expect_refusal("the limit is 16777216");
  rewrite_files(joined + fmt::format("tokenizer.json{0}300000000{0}", '\0'));
  expect_refusal("the limit is 268435456");
  for (int file = 0; file <= 1024; ++file) joined += fmt::format("{1}{0}0{0}", '\0', file);
  rewrite_files(joined);
  expect_refusal("more than 1024 side files");
}

TEST_F(ChmcFile, DamageIsRefusedOrChangesNothing) {
  make();
  const std::string intact = read_file(path_);
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 600; ++trial) {
    fs::remove(path_);
    write_file(path_, mutated(intact, trial % 2 == 0 ? intact.find("    ") : intact.size(), random));
    try {
      const Model model = open_chmc(path_);
      ASSERT_TRUE(has_the_weights(model) && model.config == stored_.source.config &&
                  model.side_files == stored_.source.side_files && model.float_type == at::kBFloat16)
          << trial;
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 500);
}

}  // namespace
}  // namespace chmc::test
