// Whatever happens to the files of an unfinished run, the same command writes the bytes of an undisturbed one.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "support/errors.h"
#include "support/mutations.h"
#include "support/workbench.h"

namespace chmc::test {
namespace {

/// A run over three blocks that was stopped after the second.
class StoppedRun : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    options_.calibration = {.samples = 4, .length = 16};
    options_.rescale = GetParam() == "out.gguf";
    if (GetParam() == "out.chmc") options_.size = {.bytes = 130'000};  // with the embedding and the head
    wanted_ = contents_of(quantize(options_).output);
    fs::remove_all(options_.output);
    stop_after(4, options_);
    saved_ = contents_of(work_);
  }

  void restore_work() const {
    fs::remove_all(options_.output);
    for (const auto& [name, bytes] : saved_) {
      fs::create_directories((work_ / name).parent_path());
      write_file(work_ / name, bytes);
    }
  }

  bool finishes_alike() const { return contents_of(quantize(options_).output) == wanted_; }

  /// The first saved file with both parts in its path.
  fs::path saved(const std::string& entry, const std::string& part) const {
    for (const auto& [name, bytes] : saved_) {
      if (name.starts_with(entry) && name.find(part, entry.size()) != std::string::npos) return work_ / name;
    }
    throw std::logic_error("nothing is saved as " + part);
  }

  const Workbench bench_{tiny_config_with({{"num_hidden_layers", 3}})};
  QuantizeOptions options_ = bench_.options(GetParam(), {.bpw = 5});
  fs::path work_ = options_.output + ".work";
  std::map<std::string, std::string> wanted_, saved_;
};
INSTANTIATE_TEST_SUITE_P(Formats, StoppedRun, testing::ValuesIn(output_names()));

TEST_P(StoppedRun, RedoesAFileThatIsLostCutOrZeroed) {
  const std::vector<std::function<void(const fs::path&)>> harms{
      [](const fs::path& file) { fs::remove(file); },
      [](const fs::path& file) { fs::resize_file(file, fs::file_size(file) / 2); },
      [](const fs::path& file) {
        std::string bytes = read_file(file);
        write_file(file, bytes.replace(bytes.size() - 96, 96, 96, '\0'));
      }};
  for (const fs::path& file : {saved("chmc-run", "layers.0.mlp.up_proj"), saved("chmc-run", "bookmark"),
                               saved("chmc-run", "block-1"), saved("chmc-sensitivities", "layers.2.mlp.down_proj")}) {
    for (const auto& harm : harms) {
      restore_work();
      harm(file);
      EXPECT_TRUE(finishes_alike()) << file << ", harm " << &harm - harms.data();
    }
  }
}

TEST_P(StoppedRun, SurvivesAnyDamageToAnyFile) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 8; ++trial) {
    restore_work();
    for (const auto& [name, bytes] : saved_) {
      if (random() % 8 == 0) write_file(work_ / name, mutated(bytes, trial % 2 == 0 ? 300 : bytes.size(), random));
    }
    EXPECT_TRUE(finishes_alike()) << trial;
  }
}

TEST_P(StoppedRun, KeepsTheBlocksAfterADamagedOne) {
  const fs::path later = saved("chmc-run", "layers.1.mlp.down_proj");
  fs::create_hard_link(later, bench_ / "link");
  fs::remove(saved("chmc-run", "layers.0.self_attn.q_proj"));
  stop_after(5, options_);
  EXPECT_TRUE(fs::equivalent(later, bench_ / "link"));
  EXPECT_TRUE(finishes_alike());
}

TEST_P(StoppedRun, LosesNothingToAnErrorOrAnotherCommand) {
  QuantizeOptions other = options_;
  other.seed = 1;
  stop_after(1, other);
  {
    const Listening listening([&](std::string_view stage, int64_t done, int64_t /*total*/) {
      if (stage == "quantizing" && done == 5) throw InputError("a file went missing");
    });
    EXPECT_THAT([&] { quantize(options_); }, refuses("went missing"));
  }
  EXPECT_THAT(contents_of(work_), testing::IsSupersetOf(std::vector(saved_.begin(), saved_.end())));
  EXPECT_TRUE(finishes_alike());
  EXPECT_FALSE(fs::exists(work_));
}

}  // namespace
}  // namespace chmc::test
