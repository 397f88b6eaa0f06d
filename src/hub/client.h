#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "chmc/error.h"
#include "hub/settings.h"

namespace chmc {

/// The hub could not be reached, turned a request down, or did not answer as a hub does.
class HubError : public Error {
 public:
  explicit HubError(const std::string& message, int status = 0, std::string code = "")
      : Error(message), status_(status), code_(std::move(code)) {}
  /// The HTTP status with which the request was turned down, or else 0.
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

/// Of a listing or an error page. A listing of 100,000 files takes about half.
constexpr int64_t kMaxReplyBytes = int64_t{16} << 20;

/// Percent-encodes one part of a path.
std::string url_escape(const std::string& text);

/// HTTP requests to the hub, with redirects and retries. The token goes to the endpoint's own host and no other.
class HubClient {
 public:
  /// Takes the next bytes of a body, with their offset in the whole file. The offset returns to 0 when a server
  /// starts over.
  using Sink = std::function<void(int64_t offset, std::string_view bytes)>;

  explicit HubClient(HubSettings settings);

  const HubSettings& settings() const { return settings_; }
  /// From now on, only downloads get a second try.
  void stop_retrying_queries() { retries_queries_ = false; }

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
  bool has_connected_ = false;
  bool retries_queries_ = true;
};

}  // namespace chmc
