#include "hub/hub.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <openssl/sha.h>
#include <spdlog/sinks/callback_sink.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <future>
#include <set>
#include <utility>

#include "base/files.h"
#include "base/json.h"
#include "chmc/progress.h"
#include "hub/local_server.h"
#include "hub/settings.h"
#include "hub/wikitext.h"
#include "support/errors.h"

namespace chmc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kCommit = "0123456789abcdef0123456789abcdef01234567";
constexpr const char* kConfig = "hello world\n";
constexpr const char* kConfigGitHash = "3b18e512dba79e4c8300dd08aeb37f8e728b8dad";  // from git hash-object
constexpr const char* kWeights = "0123456789 the weights";

std::string sha256(const std::string& bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

auto fails(const std::string& cause) { return testing::ThrowsMessage<Error>(HasSubstr(cause)); }

HttpReply error_reply(int status, const std::string& code) { return {status, {{"X-Error-Code", code}}}; }

// Serves org/tiny as huggingface.co does: small files by a relative redirect, large ones from a storage host.
class Hub : public testing::Test {
 protected:
  using Change = std::function<void(const HttpRequest&, HttpReply&)>;

  void SetUp() override {
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_ASSETS_CACHE", "HUGGINGFACE_ASSETS_CACHE",
                             "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
                             "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
      set(name, "");
    }
    set("no_proxy", "127.0.0.1");
    set("HF_HOME", home.path());
    set("HF_ENDPOINT", hub->url() + "/");
  }

  void TearDown() override {
    set_progress_listener({});
    for (const auto& [name, value] : saved_) setenv(name.c_str(), value.c_str(), 1);
  }

  void set(const char* name, const std::string& value) {
    const char* before = std::getenv(name);
    saved_.emplace(name, before == nullptr ? "" : before);
    setenv(name, value.c_str(), 1);
  }

  static fs::path fetch(ModelParts parts = ModelParts::kEverything) { return fetch_model("org/tiny", parts); }
  fs::path storage_folder() const { return home / "hub/models--org--tiny"; }
  fs::path weights_blob(const std::string& ending = "") const {
    return storage_folder() / "blobs" / (sha256(kWeights) + ending);
  }

  static std::set<std::string> names_in(const fs::path& folder) {
    std::set<std::string> names;
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      if (!entry.is_directory()) names.insert(entry.path().lexically_relative(folder));
    }
    return names;
  }

  std::vector<std::string> ranges_asked_of_storage() {
    std::vector<std::string> ranges;
    for (const HttpRequest& request : storage.take_requests()) ranges.push_back(request.range);
    return ranges;
  }

  HttpReply reply_of_hub(const HttpRequest& request) const {
    if (request.target.starts_with("/api/models/org/tiny/revision/")) {
      Json listing = {{"sha", commit}};
      for (const auto& [name, bytes] : files) listing["siblings"].push_back({{"rfilename", name}});
      return {.body = listing.dump()};
    }
    if (request.target.starts_with("/small/")) {
      const std::string& bytes = files.at(request.target.substr(7));
      return {200, {{"ETag", fmt::format("W/\"{}\"", bytes == kConfig ? kConfigGitHash : sha256(bytes))}}, bytes};
    }
    const std::string prefix = request.target.starts_with("/datasets/") ? "/datasets/ggml-org/ci/resolve/main/"
                                                                        : "/org/tiny/resolve/" + commit + "/";
    if (!request.target.starts_with(prefix)) return error_reply(401, "RepoNotFound");
    const std::string name = request.target.substr(prefix.size());
    if (!files.contains(name)) return error_reply(404, "EntryNotFound");
    if (!name.ends_with(".safetensors")) return {307, {{"Location", "/small/" + name}}};
    return {302,
            {{"Location", storage.url() + "/" + name},
             {"X-Linked-Etag", '"' + sha256(files.at(name)) + '"'},
             {"X-Linked-Size", std::to_string(files.at(name).size())}}};
  }

  static HttpReply changed(const Change& change, const HttpRequest& request, HttpReply reply) {
    if (change) change(request, reply);
    return reply;
  }

  TemporaryFolder home;
  std::string commit = kCommit;
  std::map<std::string, std::string> files{{"config.json", kConfig},
                                           {"tokenizer.json", "tokens"},
                                           {"additional_chat_templates/tools.jinja", "template"},
                                           {"model.safetensors", kWeights},
                                           {"pytorch_model.bin", "pickle"},
                                           {"onnx/tokenizer.json", "other tokens"}};
  Change at_hub;
  Change at_storage;
  LocalServer storage{[this](const HttpRequest& request) {
    return changed(at_storage, request, {.body = files.at(request.target.substr(1))});
  }};
  std::unique_ptr<LocalServer> hub = std::make_unique<LocalServer>(
      [this](const HttpRequest& request) { return changed(at_hub, request, reply_of_hub(request)); });

 private:
  std::map<std::string, std::string> saved_;
};

TEST(HubId, FollowsTheHubsRules) {
  for (const char* id : {"a/b", "Qwen/Qwen2.5-0.5B", "a_/b@v1.0", "a/b@refs/pr/1"}) EXPECT_TRUE(is_hub_id(id)) << id;
  for (const char* id :
       {"", "gpt2", "./b", "../b", "/a/b", "a/b/c", "a/", "a/b@", "a--c/b", "a b/c", "a/b@../x", "a/b@/x"}) {
    EXPECT_FALSE(is_hub_id(id)) << id;
  }
}

TEST_F(Hub, FetchesOnlyThePartsAskedFor) {
  EXPECT_THAT(names_in(fetch(ModelParts::kConfig)), ElementsAre("config.json"));
  EXPECT_THAT(names_in(fetch(ModelParts::kSideFiles)),
              ElementsAre("additional_chat_templates/tools.jinja", "config.json", "tokenizer.json"));
  EXPECT_THAT(names_in(fetch()), ElementsAre("additional_chat_templates/tools.jinja", "config.json",
                                             "model.safetensors", "tokenizer.json"));
  hub->take_requests();
  fetch();
  EXPECT_EQ(hub->take_requests().size(), 1);
}

TEST_F(Hub, WritesTheStandardLayout) {
  const fs::path folder = fetch();
  EXPECT_EQ(folder, storage_folder() / "snapshots" / kCommit);
  EXPECT_EQ(read_file(storage_folder() / "refs/main"), kCommit);
  EXPECT_EQ(fs::read_symlink(folder / "config.json"), fs::path("../../blobs") / kConfigGitHash);
  EXPECT_EQ(read_file(folder / "additional_chat_templates/tools.jinja"), "template");
  EXPECT_EQ(read_file(weights_blob()), kWeights);
  fs::remove(weights_blob());
  EXPECT_EQ(read_file(fetch() / "model.safetensors"), kWeights);
}

TEST_F(Hub, FetchesTheShardsThatTheIndexNames) {
  files = {{"config.json", kConfig},
           {"model.safetensors.index.json", R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})"},
           {"1.safetensors", "one"},
           {"2.safetensors", "two"},
           {"consolidated.safetensors", "both"}};
  EXPECT_THAT(names_in(fetch()),
              ElementsAre("1.safetensors", "2.safetensors", "config.json", "model.safetensors.index.json"));
}

TEST_F(Hub, RefusesPickledWeights) {
  files.erase("model.safetensors");
  EXPECT_THAT([] { fetch(); }, refuses("save_pretrained"));
}

TEST_F(Hub, EncodesARevisionAndFollowsItWhenItMoves) {
  fetch_model("org/tiny@refs/pr/1", ModelParts::kConfig);
  EXPECT_EQ(hub->take_requests().front().target, "/api/models/org/tiny/revision/refs%2Fpr%2F1");
  commit = std::string(40, 'f');
  EXPECT_EQ(fetch_model("org/tiny@refs/pr/1", ModelParts::kConfig).filename(), commit);
  EXPECT_EQ(read_file(storage_folder() / "refs/refs/pr/1"), commit);
}

TEST_F(Hub, SendsTheTokenToNoOtherHost) {
  write_file(home / "token", "hf_secret\n");
  fetch();
  EXPECT_THAT(hub->take_requests(), Each(testing::Field(&HttpRequest::authorization, "Bearer hf_secret")));
  EXPECT_THAT(storage.take_requests(), ElementsAre(testing::Field(&HttpRequest::authorization, "")));
}

TEST_F(Hub, ReadsTheVariablesInTheClientsOrder) {
  write_file(home / "token", "from_file");
  set("HF_TOKEN", "from_variable");
  set("HUGGINGFACE_HUB_CACHE", "/old");
  EXPECT_EQ(HubSettings::from_environment().token, "from_variable");
  EXPECT_EQ(HubSettings::from_environment().cache, "/old");
  set("HF_HUB_CACHE", "~/new");
  set("HOME", "/home/someone");
  EXPECT_EQ(HubSettings::from_environment().cache, "/home/someone/new");
  set("HF_HUB_CACHE", "$HOME/a${HF_TOKEN}/$CHMC_UNSET");
  EXPECT_EQ(HubSettings::from_environment().cache, "/home/someone/afrom_variable/$CHMC_UNSET");
}

TEST_F(Hub, NamesWhyARepositoryIsWithheld) {
  EXPECT_THAT([] { fetch_model("org/absent", ModelParts::kConfig); }, refuses("neither a folder nor a model"));
  at_hub = [](const HttpRequest& request, HttpReply& reply) {
    if (request.target.ends_with("/v9")) reply = error_reply(404, "RevisionNotFound");
    if (request.method == "HEAD") reply = error_reply(401, "GatedRepo");
  };
  EXPECT_THAT([] { fetch_model("org/tiny@v9", ModelParts::kConfig); }, refuses("no revision 'v9'"));
  EXPECT_THAT([] { fetch(); }, refuses("is gated"));
  at_hub = [](const HttpRequest&, HttpReply& reply) { reply = {401, {{"X-Error-Message", "Token is expired"}}}; };
  EXPECT_THAT([] { fetch(); }, refuses("Token is expired"));
}

TEST_F(Hub, UsesTheCachedCopyOfAGatedModelThatHasMovedOn) {
  const fs::path folder = fetch();
  commit = std::string(40, 'f');
  at_hub = [](const HttpRequest& request, HttpReply& reply) {
    if (request.method == "HEAD") reply = error_reply(401, "GatedRepo");
  };
  EXPECT_EQ(fetch(), folder);
  fs::remove(weights_blob());
  EXPECT_THAT([] { fetch(); }, refuses("is gated"));
}

TEST_F(Hub, AsksABusyHubOnlyOnceIfTheCacheWillDo) {
  const fs::path folder = fetch(ModelParts::kConfig);
  hub->take_requests();
  at_hub = [](const HttpRequest&, HttpReply& reply) { reply = {429, {{"Retry-After", "0"}}}; };
  EXPECT_EQ(fetch(ModelParts::kConfig), folder);
  EXPECT_EQ(hub->take_requests().size(), 1);
  EXPECT_THAT([] { fetch(); }, fails("after 6 tries"));
  at_hub = [](const HttpRequest&, HttpReply& reply) { reply = {.body = "<html>Sign in to this network</html>"}; };
  EXPECT_EQ(fetch(ModelParts::kConfig), folder);
}

TEST_F(Hub, WaitsUntilASpentQuotaIsRenewed) {
  at_hub = [](const HttpRequest&, HttpReply& reply) { reply = {429, {{"RateLimit", R"("api";r=0;t=55)"}}}; };
  std::string warning;
  const auto logger = spdlog::default_logger();
  const auto sink = std::make_shared<spdlog::sinks::callback_sink_st>([&](const spdlog::details::log_msg& message) {
    warning.assign(message.payload.data(), message.payload.size());
    request_stop();
  });
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("test", sink));
  EXPECT_THROW(fetch(), Interrupted);
  spdlog::set_default_logger(logger);
  EXPECT_THAT(warning, HasSubstr("trying again in 56 s"));
}

TEST_F(Hub, OfflineModeMakesNoRequest) {
  const fs::path folder = fetch(ModelParts::kConfig);
  hub->take_requests();
  set("HF_HUB_OFFLINE", "True");
  EXPECT_EQ(fetch(ModelParts::kConfig), folder);
  EXPECT_EQ(fetch_model(std::string("org/tiny@") + kCommit, ModelParts::kConfig), folder);
  EXPECT_THAT([] { fetch(); }, refuses("cached copy of org/tiny has no model.safetensors"));
  EXPECT_THAT([] { fetch_model("org/other", ModelParts::kConfig); }, refuses("offline mode"));
  EXPECT_THAT(hub->take_requests(), IsEmpty());
}

TEST_F(Hub, UsesTheCacheWhenTheHubIsGone) {
  const fs::path folder = fetch();
  hub.reset();
  EXPECT_EQ(fetch(), folder);
  EXPECT_THAT([] { fetch_model("org/other", ModelParts::kConfig); }, fails("cannot reach"));
}

TEST_F(Hub, RetriesABusyServerButNotForever) {
  int failures = 6;
  at_storage = [&](const HttpRequest&, HttpReply& reply) {
    if (failures-- > 0) reply = {503, {{"Retry-After", "0"}}, "busy"};
  };
  EXPECT_THAT([] { fetch(); }, fails("after 6 tries: HTTP status 503"));
  failures = 5;
  EXPECT_EQ(read_file(fetch() / "model.safetensors"), kWeights);
}

TEST_F(Hub, GoesOnAfterCutConnections) {
  at_storage = [](const HttpRequest&, HttpReply& reply) { reply.cut_after = 8; };
  EXPECT_EQ(read_file(fetch() / "model.safetensors"), kWeights);
  EXPECT_THAT(ranges_asked_of_storage(), ElementsAre("", "bytes=8-", "bytes=16-"));
}

TEST_F(Hub, ResumesAfterAStop) {
  at_storage = [](const HttpRequest& request, HttpReply& reply) { reply.cut_after = request.range.empty() ? 8 : 99; };
  set_progress_listener([](std::string_view stage, int64_t done, int64_t /*total*/) {
    if (stage == "downloading model.safetensors" && done == 8) request_stop();
  });
  EXPECT_THROW(fetch(), Interrupted);
  EXPECT_EQ(read_file(weights_blob(".incomplete")), "01234567");
  set_progress_listener({});
  EXPECT_EQ(read_file(fetch() / "model.safetensors"), kWeights);
  EXPECT_EQ(ranges_asked_of_storage().back(), "bytes=8-");
}

TEST_F(Hub, ResumesAfterAKill) {
  fetch(ModelParts::kConfig);
  write_file(weights_blob(".111.incomplete"), "01");
  write_file(weights_blob(".222.incomplete"), "012345");
  EXPECT_EQ(read_file(fetch() / "model.safetensors"), kWeights);
  EXPECT_THAT(ranges_asked_of_storage(), ElementsAre("bytes=6-"));
  EXPECT_THAT(names_in(storage_folder()), Each(testing::Not(HasSubstr("incomplete"))));
}

TEST_F(Hub, TwoDownloadsThatNoLockKeepsApartLeaveOneSoundBlob) {
  at_storage = [](const HttpRequest& request, HttpReply& reply) { reply.cut_after = request.range.empty() ? 8 : 99; };
  bool overtaken = false;
  set_progress_listener([&](std::string_view stage, int64_t done, int64_t /*total*/) {
    if (stage != "downloading model.safetensors" || done != 8 || std::exchange(overtaken, true)) return;
    fs::remove_all(home / "hub/.locks");
    fetch();
  });
  EXPECT_EQ(read_file(fetch() / "model.safetensors"), kWeights);
  EXPECT_TRUE(overtaken);
  EXPECT_THAT(names_in(storage_folder()), Each(testing::Not(HasSubstr("incomplete"))));
}

TEST_F(Hub, RefusesRepliesPastTheLimits) {
  for (const int status : {200, 404}) {
    at_hub = [&](const HttpRequest&, HttpReply& reply) { reply = {status, {}, std::string(17 << 20, ' ')}; };
    EXPECT_THAT([] { fetch(); }, fails("over the limit"));
  }
  at_hub = [](const HttpRequest&, HttpReply& reply) { reply.body = std::string(1 << 20, '['); };
  EXPECT_THAT([] { fetch(); }, fails("nests deeper"));
  at_hub = [](const HttpRequest&, HttpReply& reply) { reply.headers["X-Linked-Size"] = "9000000000"; };
  files["wikitext-2-raw-v1.zip"] = "zip";
  EXPECT_THAT([] { fetch(); }, refuses("config.json of org/tiny has 9000000000 bytes"));
  EXPECT_THAT([] { fetch_wikitext_test(); }, fails("over the limit"));
}

TEST_F(Hub, StartsOverWhenTheServerDoes) {
  fetch(ModelParts::kConfig);
  write_file(weights_blob(".incomplete"), "0123");
  at_storage = [](const HttpRequest&, HttpReply& reply) { reply.ignores_range = true; };
  EXPECT_EQ(read_file(fetch() / "model.safetensors"), kWeights);
  EXPECT_THAT(ranges_asked_of_storage(), ElementsAre("bytes=4-"));
}

TEST_F(Hub, DiscardsADamagedBeginning) {
  fetch(ModelParts::kConfig);
  write_file(weights_blob(".incomplete"), "junk");
  EXPECT_EQ(read_file(fetch() / "model.safetensors"), kWeights);
  EXPECT_THAT(ranges_asked_of_storage(), ElementsAre("bytes=4-", ""));
}

TEST_F(Hub, KeepsNoFileOfTheWrongSizeOrChecksum) {
  at_hub = [](const HttpRequest& request, HttpReply& reply) {
    if (request.target == "/small/config.json") reply.body[0] = 'j';
  };
  EXPECT_THAT([] { fetch(); }, fails("config.json arrived damaged"));
  at_hub = {};
  for (const std::string& body : {std::string("0123"), std::string(22, 'x'), std::string(99, 'x')}) {
    at_storage = [&](const HttpRequest&, HttpReply& reply) { reply.body = body; };
    EXPECT_THAT([] { fetch(); }, fails("model.safetensors"));
    EXPECT_FALSE(fs::exists(weights_blob()));
  }
}

TEST_F(Hub, GivesUpOnARedirectLoop) {
  at_hub = [](const HttpRequest& request, HttpReply& reply) { reply = {302, {{"Location", request.target}}}; };
  EXPECT_THAT([] { fetch(); }, fails("lead nowhere"));
}

TEST_F(Hub, NoNameLeavesTheCache) {
  commit = "../../../outside";
  EXPECT_THAT([] { fetch(); }, fails("no valid commit"));
  commit = kCommit;
  at_hub = [](const HttpRequest&, HttpReply& reply) { reply.headers["X-Linked-Etag"] = "../../../outside"; };
  EXPECT_THAT([] { fetch(); }, fails("no usable ETag"));
  at_hub = {};
  files = {{"config.json", kConfig},
           {"model.safetensors.index.json", R"({"weight_map": {"a": "../../../../outside.safetensors"}})"},
           {"../../../../outside.safetensors", "one"}};
  EXPECT_THAT([] { fetch(); }, refuses("not a file in the model's folder"));
  EXPECT_THAT(names_in(home.path()), Each(testing::Not(HasSubstr("outside"))));
}

TEST_F(Hub, WaitsForTheLockThatThePythonClientTakes) {
  fetch(ModelParts::kSideFiles);
  const fs::path lock = home / "hub/.locks/models--org--tiny" / (sha256(kWeights) + ".lock");
  const int descriptor = open(lock.c_str(), O_RDWR | O_CREAT, 0664);
  ASSERT_EQ(flock(descriptor, LOCK_EX), 0);
  auto fetched = std::async(std::launch::async, [] { return fetch(); });
  EXPECT_EQ(fetched.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  write_file(weights_blob(), kWeights);
  close(descriptor);
  EXPECT_EQ(read_file(fetched.get() / "model.safetensors"), kWeights);
  EXPECT_THAT(storage.take_requests(), IsEmpty());
}

std::string zip_of(const std::map<std::string, std::string>& members) {
  std::string bytes(1 << 16, '\0');
  size_t used = 0;
  archive* writer = archive_write_new();
  archive_write_set_format_zip(writer);
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &used);
  for (const auto& [name, text] : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, std::ssize(text));
    archive_write_header(writer, entry);
    archive_write_data(writer, text.data(), text.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  return bytes.substr(0, used);
}

TEST_F(Hub, FetchesWikiTextOnceAndChecksIt) {
  EXPECT_THAT([] { fetch_wikitext_test(); }, fails("--text FILE"));
  const std::string zip = zip_of({{"wikitext-2-raw/other.raw", "other"}, {"wikitext-2-raw/wiki.test.raw", "test"}});
  files["wikitext-2-raw-v1.zip"] = zip;
  EXPECT_THAT([] { fetch_wikitext_test(); }, fails("arrived damaged"));
  EXPECT_EQ(read_file(fetch_wikitext_test(sha256(zip))), "test");
  hub.reset();
  EXPECT_EQ(read_file(fetch_wikitext_test()), "test");
}

}  // namespace
}  // namespace chmc::test
