#include "hub/snapshot.h"

#include <system_error>
#include <utility>

#include "base/check.h"
#include "base/files.h"
#include "base/json.h"
#include "hub/download.h"

namespace chmc {
namespace {

bool is_commit(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string storage_name(std::string repository) {
  return "models--" + repository.replace(repository.find('/'), 1, "--");
}

}  // namespace

Snapshot::Snapshot(HubClient& client, std::string repository, std::string revision)
    : client_(&client),
      repository_(std::move(repository)),
      revision_(std::move(revision)),
      storage_(client.settings().cache / storage_name(repository_)) {}

std::string Snapshot::cached_commit() const {
  if (is_commit(revision_)) return revision_;
  const fs::path reference = storage_ / "refs" / revision_;
  return fs::is_regular_file(reference) ? read_file(reference) : "";
}

std::optional<fs::path> Snapshot::cached_folder() const {
  const std::string commit = cached_commit();
  const fs::path folder = storage_ / "snapshots" / commit;
  return is_commit(commit) && fs::is_directory(folder) ? std::optional(folder) : std::nullopt;
}

void Snapshot::list() {
  const std::string path = fmt::format("/api/models/{}/revision/{}", repository_, url_escape(revision_));
  const std::string url = client_->settings().endpoint + path;
  try {
    const Json listing = parse_json(client_->get_text(path), url);
    const std::string commit = listing.at("sha");
    if (!is_commit(commit)) throw HubError(url + " names no valid commit");
    for (const Json& entry : listing.at("siblings")) {
      const std::string name = entry.at("rfilename");
      if (stays_inside(name)) files_.insert(name);
    }
    folder_ = storage_ / "snapshots" / commit;
  } catch (const Json::exception&) {
    throw HubError(url + " is not the listing of a model");
  } catch (const InputError& error) {
    throw HubError(error.what());
  }
}

void Snapshot::fetch(const std::string& file) {
  if (!files_.contains(file)) refuse_for_lack_of(file, "the repository is incomplete");
  const fs::path link = folder_ / file;
  if (fs::exists(link)) return;
  std::string path = fmt::format("/{}/resolve/{}", repository_, folder_.filename().string());
  for (const fs::path& part : fs::path(file)) path += "/" + url_escape(part);
  const RemoteFile remote = client_->describe(path);
  if (!file.ends_with(".safetensors") && remote.size > kMaxSmallFileBytes) {
    refuse("{} of {} has {} bytes; the limit is {}", file, repository_, remote.size, kMaxSmallFileBytes);
  }
  const fs::path blob = storage_ / "blobs" / remote.etag;
  download(*client_, remote, blob,
           client_->settings().cache / ".locks" / storage_.filename() / (remote.etag + ".lock"));
  fs::create_directories(link.parent_path());
  if (!fs::exists(link)) fs::remove(link);  // one whose blob was deleted
  std::error_code error;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  if (error && !fs::exists(link)) fs::rename(blob, link);  // The layout where there are no symbolic links.
}

void Snapshot::refuse_for_lack_of(const std::string& what, const std::string& advice) const {
  refuse("{} has no {}: {}", repository_, what, advice);
}

void Snapshot::remember() const {
  const std::string commit = folder_.filename();
  if (is_commit(revision_) || cached_commit() == commit) return;
  const fs::path reference = storage_ / "refs" / revision_;
  fs::create_directories(reference.parent_path());
  write_file(reference, commit);
}

void Snapshot::give_up(const HubError& error, const std::optional<std::string>& missing) const {
  const HubSettings& settings = client_->settings();
  const std::string_view token_advice =
      settings.token.empty() ? "set HF_TOKEN to an access token" : "check that your token (HF_TOKEN) gives access";
  if (error.code() == "GatedRepo") {
    refuse("{} is gated: accept its terms at {}/{}, and {}", repository_, settings.endpoint, repository_, token_advice);
  }
  if (error.code() == "RevisionNotFound") refuse("{} has no revision '{}'", repository_, revision_);
  if (const bool was_listed = !folder_.empty(); was_listed) throw Error(error.what());
  if (error.status() == 401 || error.status() == 403 || error.status() == 404) {
    refuse("{} is neither a folder nor a model on the hub ({}); if it is private, {}", repository_, error.what(),
           token_advice);
  }
  const std::string lack = missing ? fmt::format("the cached copy of {} has no {}", repository_, *missing)
                                   : fmt::format("{}@{} is not a folder, nor in the cache {}", repository_, revision_,
                                                 settings.cache.string());
  if (settings.offline) refuse("{}, and {}", lack, error.what());
  fail("{}, and {}", lack, error.what());
}

}  // namespace chmc
