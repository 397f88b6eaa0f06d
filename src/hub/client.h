#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "chmc/error.h"
#include "hub/settings.h"

namespace chmc {

/// The hub answered with an error status that another try would not change.
class HubRefusal : public Error {
 public:
  HubRefusal(const std::string& url, int status, std::string code);
  int status() const { return status_; }
  /// The X-Error-Code header, such as GatedRepo; empty if there was none.
  const std::string& code() const { return code_; }

 private:
  int status_;
  std::string code_;
};

/// A file on the hub, before it is downloaded.
struct RemoteFile {
  std::string path;  // of its URL, after the endpoint
  std::string etag;  // the SHA-256 of a large file, the git SHA-1 of a small one; always safe as a file name
  int64_t size = 0;
};

/// Percent-encodes all but the unreserved characters and those in `keep`.
std::string url_escape(std::string_view text, std::string_view keep = "");

/// HTTP requests to the hub, with redirects and retries. The token goes to the endpoint's own host and no other.
class HubClient {
 public:
  /// Takes the next bytes of a body, with their offset in the whole file. The offset returns to 0 when a server
  /// starts over.
  using Sink = std::function<void(int64_t offset, std::string_view bytes)>;

  explicit HubClient(HubSettings settings);

  const HubSettings& settings() const { return settings_; }
  std::string get_text(const std::string& path);
  RemoteFile describe(const std::string& path);
  /// Sends the file from `offset` on to `sink`, and goes on from where a cut connection left off.
  void get_file(const std::string& path, int64_t offset, const Sink& sink);

 private:
  struct Request;

  void perform(Request& request);
  int follow_redirects(Request& request);
  int exchange(const std::string& url, Request& request);

  HubSettings settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
  bool has_answered_ = false;
};

}  // namespace chmc
