#include "hub/snapshot.h"

#include <spdlog/spdlog.h>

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

Snapshot::Snapshot(std::string repository, std::string revision)
    : client_(HubSettings::from_environment()),
      repository_(std::move(repository)),
      revision_(std::move(revision)),
      storage_(client_.settings().cache / storage_name(repository_)) {
  try {
    list_from_hub();
  } catch (const Interrupted&) {
    throw;
  } catch (const HubRefusal& refusal) {
    if (refusal.code() == "RevisionNotFound" || !list_from_cache(refusal.what())) explain(refusal);
  } catch (const Error& error) {
    if (list_from_cache(error.what())) return;
    const std::string message = fmt::format("{}@{} is not a folder, nor in the cache {}, and {}", repository_,
                                            revision_, client_.settings().cache.string(), error.what());
    if (client_.settings().offline) throw InputError(message);
    throw Error(message);
  }
}

void Snapshot::list_from_hub() {
  const std::string path = fmt::format("/api/models/{}/revision/{}", repository_, url_escape(revision_));
  const std::string url = client_.settings().endpoint + path;
  const Json listing = parse_json(client_.get_text(path), url);
  try {
    const std::string commit = listing.at("sha");
    if (!is_commit(commit)) fail("{} names no valid commit", url);
    folder_ = storage_ / "snapshots" / commit;
    for (const Json& entry : listing.at("siblings")) {
      const std::string name = entry.at("rfilename");
      if (stays_inside(name)) files_.insert(name);
    }
  } catch (const Json::exception&) {
    fail("{} is not the listing of a model", url);
  }
}

std::string Snapshot::cached_commit() const {
  if (is_commit(revision_)) return revision_;
  const fs::path reference = storage_ / "refs" / revision_;
  return fs::is_regular_file(reference) ? read_file(reference) : "";
}

bool Snapshot::list_from_cache(const std::string& reason) {
  const std::string commit = cached_commit();
  folder_ = storage_ / "snapshots" / commit;
  if (!is_commit(commit) || !fs::is_directory(folder_)) return false;
  files_.clear();
  for (const auto& entry : fs::recursive_directory_iterator(folder_)) {
    if (entry.is_regular_file()) files_.insert(entry.path().lexically_relative(folder_).string());
  }
  why_from_cache_ = reason;
  if (!client_.settings().offline) spdlog::warn("{}; using the cached copy of {}", reason, repository_);
  return true;
}

void Snapshot::fetch(const std::string& file) {
  if (!files_.contains(file)) refuse_for_lack_of(file, "the repository is incomplete");
  const fs::path link = folder_ / file;
  if (fs::exists(link)) return;
  try {
    const RemoteFile remote = client_.describe(
        fmt::format("/{}/resolve/{}/{}", repository_, folder_.filename().string(), url_escape(file, "/")));
    const fs::path blob = storage_ / "blobs" / remote.etag;
    download(client_, remote, blob,
             client_.settings().cache / ".locks" / storage_.filename() / (remote.etag + ".lock"));
    fs::create_directories(link.parent_path());
    if (!fs::exists(link)) fs::remove(link);  // one whose blob was deleted
    std::error_code error;
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
    if (error && !fs::exists(link)) fs::rename(blob, link);  // The layout where there are no symbolic links.
  } catch (const HubRefusal& refusal) {
    explain(refusal);
  }
}

void Snapshot::refuse_for_lack_of(const std::string& what, const std::string& advice) const {
  if (why_from_cache_.empty()) refuse("{} has no {}: {}", repository_, what, advice);
  refuse("the cached copy of {} has no {}, and {}", repository_, what, why_from_cache_);
}

void Snapshot::remember() const {
  const std::string commit = folder_.filename();
  if (is_commit(revision_) || cached_commit() == commit) return;
  const fs::path reference = storage_ / "refs" / revision_;
  fs::create_directories(reference.parent_path());
  write_file(reference, commit);
}

void Snapshot::explain(const HubRefusal& refusal) const {
  const HubSettings& settings = client_.settings();
  const std::string_view token_advice =
      settings.token.empty() ? "set HF_TOKEN to an access token" : "check that your token (HF_TOKEN) gives access";
  if (refusal.code() == "GatedRepo") {
    refuse("{} is gated: accept its terms at {}/{}, and {}", repository_, settings.endpoint, repository_, token_advice);
  }
  if (refusal.code() == "RevisionNotFound") refuse("{} has no revision '{}'", repository_, revision_);
  const bool is_withheld = refusal.status() == 401 || refusal.status() == 403 || refusal.status() == 404;
  if (is_withheld && files_.empty()) {
    refuse("{} is neither a folder nor a model on {} (HTTP status {}); if it is private, {}", repository_,
           settings.endpoint, refusal.status(), token_advice);
  }
  throw refusal;  // NOLINT(bugprone-exception-copy-constructor-throws): a bad_alloc in its place is caught too.
}

}  // namespace chmc
