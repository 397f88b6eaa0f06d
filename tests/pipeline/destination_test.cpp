#include "pipeline/destination.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "chmc/export.h"
#include "pipeline/old_model.h"
#include "pipeline/replacement.h"
#include "support/errors.h"
#include "support/workbench.h"

namespace chmc::test {
namespace {

class Replacing : public testing::Test {
 protected:
  void put(const std::map<std::string, std::string>& files) const {
    for (const auto& [name, contents] : files) {
      fs::create_directories((out_ / name).parent_path());
      write_file(out_ / name, contents);
    }
  }

  void export_to(const std::string& name, int64_t split_bytes = 0) const {
    export_model({.model = bench_.model(), .output = bench_ / name, .split_bytes = split_bytes, .force = true});
  }

  void quantize_to(const std::string& name) const {
    QuantizeOptions options = bench_.options(name, {.bits = 4}, "fast");
    options.report = true;
    options.report_text = bench_.text();
    quantize(options);
  }

  const Workbench bench_{tiny_config_with({{"num_hidden_layers", 1}})};
  const fs::path out_ = bench_ / "out";
};

TEST_F(Replacing, RemovesAllOfTheOldModelAndNothingElse) {
  const std::map<std::string, std::string> own{{".git/HEAD", "ref"},
                                               {"notes.txt", "notes"},
                                               {"README.md", "Mine"},
                                               {"LICENSE", "MIT"},
                                               {"train.py", "pass"},
                                               {"training_args.bin", "arguments"},
                                               {"backup.safetensors", "weights"},
                                               {"checkpoint-9/config.json", "{}"},
                                               {"checkpoint-9/tokenizer.json", "{}"},
                                               {"checkpoint-9/model.safetensors", "weights"}};
  export_to("out", 50'000);
  put(own);
  for (const char* stale : {"chat_template.jinja", "added_tokens.json", "tokenizer.model", "pytorch_model.bin",
                            "quantize_config.json", "additional_chat_templates/tools.jinja"}) {
    put({{stale, "stale"}});
  }
  export_to("out");
  export_to("fresh");
  auto wanted = contents_of(bench_ / "fresh");
  wanted.insert(own.begin(), own.end());
  EXPECT_TRUE(contents_of(out_) == wanted);
  EXPECT_FALSE(fs::exists(out_ / "additional_chat_templates"));
  EXPECT_EQ(std::distance(fs::directory_iterator(bench_ / "."), {}), 4) << "nothing is left beside it";
}

TEST_F(Replacing, KeepsWhatAPersonWrote) {
  write_file(fs::path(bench_.model()) / "LICENSE", "the source's");
  put({{"README.md", "Mine"}, {"LICENSE", "MIT"}, {".git/HEAD", "ref"}});
  quantize_to("out");
  EXPECT_EQ(read_file(out_ / "README.md"), "Mine");
  EXPECT_EQ(read_file(out_ / "LICENSE"), "the source's");
  EXPECT_EQ(read_file(out_ / "LICENSE.old"), "MIT");
  EXPECT_EQ(card_author(out_ / "README.chmc.md"), CardAuthor::kChmc);

  const std::string card = read_file(out_ / "README.chmc.md");
  put({{"README.md", card + "Thanks to Anna.\n"}});
  quantize_to("out");
  EXPECT_EQ(read_file(out_ / "README.md"), card);
  EXPECT_EQ(read_file(out_ / "README.md.old"), card + "Thanks to Anna.\n");
  EXPECT_FALSE(fs::exists(out_ / "README.chmc.md"));
  export_to("out");
  EXPECT_FALSE(fs::exists(out_ / "README.md")) << "the old model's figures";
}

TEST_F(Replacing, KeepsACardWhoseLineWasEdited) {
  quantize_to("out");
  std::string card = read_file(out_ / "README.md");
  put({{"README.md", card.insert(card.find("- Recipe: ") + 10, "my favourite, ")}});
  quantize_to("out");
  EXPECT_EQ(read_file(out_ / "README.md.old"), card);
}

TEST_F(Replacing, TakesNoOtherProjectForAModel) {
  put({{"config.json", "{}"}, {"embeddings.safetensors", "mine"}, {"vocab.json", "{}"}});
  const auto before = contents_of(out_);
  EXPECT_THROW(export_to("out"), InputError);
  EXPECT_TRUE(contents_of(out_) == before);
}

TEST_F(Replacing, WritesThroughLinks) {
  fs::create_directories(bench_ / "disk/empty/lost+found");
  write_file(bench_ / "disk/old.gguf", "old");
  for (const std::string name : {"empty", "missing", "old.gguf", "missing.gguf"}) {
    fs::create_symlink("disk/" + name, bench_ / name);
    export_to(name);
    EXPECT_TRUE(fs::is_symlink(bench_ / name)) << name;
    EXPECT_EQ(open_model(bench_ / ("disk/" + name)).architecture.blocks(), 1) << name;
  }
}

TEST_F(Replacing, RefusesWhatCannotWorkAtOnce) {
  put({{"config.json", "{}"}, {"model.safetensors", ""}, {"adapter_config.json", "{}"}, {"blob", ""}});
  fs::create_directory(bench_ / "folder.gguf");
  fs::create_symlink("out/blob", bench_ / "cached.gguf");
  fs::create_symlink("unmounted/x", bench_ / "dangling");
  fs::create_symlink("loop", bench_ / "loop");
  const std::map<std::string, std::string> cases{
      {"out", "adapter"},          {"out/blob", "is a file"},    {"out/blob/x", "cannot"},
      {"folder.gguf", "a folder"}, {"cached.gguf", "is a link"}, {"dangling", "missing"},
      {"dangling/x", "cannot"},    {"loop", "cannot"},           {std::string(250, 'x'), "longer"},
      {"x.gguf/", "slash"},        {".gguf", "no name"}};
  for (const auto& one : cases) {
    EXPECT_THAT([&] { Destination(bench_ / one.first, true, {}); }, refuses(one.second)) << one.first;
  }
}

TEST_F(Replacing, TellsFilesNamesFromFolders) {
  for (const char* name : {"x.safetensors", "x.safetensor", "x.guff", "x.ggfu", "x.chcm", "x.MLX", "x.bin", "x.onnx",
                           "x.tar.gz", "x,gguf", "x.gguf."}) {
    EXPECT_THAT([&] { Destination(bench_ / name, false, {}); }, refuses("x.gguf, x.chmc or a folder")) << name;
  }
  for (const char* name :
       {"Qwen2.5-0.5B-4.25bpw", "Llama-3.2", "smol.int4", "my.model", "x-gguf", "x.mlx/", "x.GGUF"}) {
    EXPECT_NO_THROW(Destination(bench_ / name, false, {})) << name;
  }
}

TEST_F(Replacing, PutsTheOldModelBackAfterAFailure) {
  export_to("out", 50'000);
  const auto before = contents_of(out_);
  export_to("staged");
  Replacement replacement(bench_ / "shelter");
  replacement.plan_folder(files_of_model_folder(out_), bench_ / "staged", out_);
  fs::remove(bench_ / "staged/config.json");
  EXPECT_THROW(replacement.carry_out(), Error);
  EXPECT_TRUE(contents_of(out_) == before);
}

TEST_F(Replacing, GoesOnAfterAKillBetweenRenames) {
  export_to("out");
  const auto wanted = contents_of(out_);
  const fs::path shelter = bench_ / ".out.replaced-by-chmc";
  fs::create_directory(shelter);
  fs::rename(out_ / "config.json", shelter / "config.json");
  export_to("out");
  EXPECT_TRUE(contents_of(out_) == wanted);
  EXPECT_FALSE(fs::exists(shelter));
}

}  // namespace
}  // namespace chmc::test
