#include "hub/client.h"

#include <curl/curl.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <exception>
#include <regex>
#include <thread>
#include <utility>

#include "base/check.h"
#include "base/progress.h"

namespace chmc {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxRedirects = 20;
constexpr int kMaxRetries = 5;
constexpr int kMaxWaitSeconds = 301;  // A quota lasts five minutes.
constexpr std::array kRetriedStatuses{408, 429, 500, 502, 503, 504};
constexpr int kNoAnswer = 0;  // in place of a status, when the connection failed

std::string header(CURL* curl, const char* name) {
  curl_header* found = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

int response_status(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

// A redirect to a storage host carries the file's metadata itself.
bool describes_linked_file(CURL* curl) {
  return !header(curl, "X-Linked-Etag").empty() && !header(curl, "X-Linked-Size").empty();
}

/// The hub says when a spent quota is renewed as in `RateLimit: "api";r=0;t=55`.
std::chrono::milliseconds retry_delay(CURL* curl, int retry) {
  static const std::regex kSpentQuota(R"(\br *= *0 *; *t *= *(\d{1,9}))");
  const std::string quota = header(curl, "RateLimit").substr(0, 200);
  curl_off_t seconds = 0;
  if (std::smatch match; std::regex_search(quota, match, kSpentQuota)) {
    seconds = std::stol(match[1]) + 1;
  } else if (!header(curl, "Retry-After").empty()) {
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
  } else {
    return 500ms * (1 << retry);
  }
  return std::chrono::seconds(std::clamp<curl_off_t>(seconds, 0, kMaxWaitSeconds));
}

std::string status_text(CURL* curl) {
  const std::string message = header(curl, "X-Error-Message").substr(0, 200);
  return fmt::format("HTTP status {}{}", response_status(curl), message.empty() ? "" : fmt::format(", {:?}", message));
}

[[noreturn]] void refuse_long_reply(const std::string& path) {
  throw HubError(fmt::format("the hub's answer to {} is over the limit of {} bytes", path, kMaxReplyBytes));
}

void wait(std::chrono::milliseconds delay) {
  for (; delay > 0ms; delay -= 100ms) {
    check_for_stop();
    std::this_thread::sleep_for(100ms);
  }
}

// "https://host:port/", whose last slash keeps other hosts from beginning with it.
std::string origin(const std::string& url) { return url.substr(0, url.find('/', url.find("//") + 2)) + "/"; }

}  // namespace

struct HubClient::Request {
  std::string path;
  std::chrono::seconds timeout;
  bool may_retry;
  const Sink* sink = nullptr;  // none for a HEAD request
  int64_t offset = 0;          // of the next byte that the sink lacks

  // The state of one exchange.
  CURL* curl = nullptr;
  bool in_body = false;
  int64_t skipped = 0;           // bytes of a redirect's or an error's page
  std::exception_ptr exception;  // kept here while libcurl's C frames unwind
  std::string failure;

  void receive(std::string_view bytes) {
    const int status = response_status(curl);
    if (status != 200 && status != 206) {
      skipped += std::ssize(bytes);
      if (skipped > kMaxReplyBytes) refuse_long_reply(path);
      return;
    }
    if (!std::exchange(in_body, true) && status == 200) offset = 0;
    (*sink)(offset, bytes);
    offset += std::ssize(bytes);
  }

  template <typename Action>
  bool succeeds(const Action& action) noexcept {
    try {
      action();
    } catch (...) {
      exception = std::current_exception();
    }
    return !exception;
  }

  static size_t on_data(char* bytes, size_t /*one*/, size_t count, void* self) {
    auto& request = *static_cast<Request*>(self);
    return request.succeeds([&] { request.receive({bytes, count}); }) ? count : CURL_WRITEFUNC_ERROR;
  }

  static int on_tick(void* self, curl_off_t /*total*/, curl_off_t /*done*/, curl_off_t /*total*/, curl_off_t /*done*/) {
    return static_cast<Request*>(self)->succeeds(check_for_stop) ? 0 : 1;
  }
};

std::string url_escape(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(curl_easy_escape(nullptr, text.c_str(), 0), curl_free);
  return escaped.get();
}

HubClient::HubClient(HubSettings settings)
    : settings_(std::move(settings)), curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) fail("cannot start libcurl");
  curl_easy_setopt(curl_.get(), CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl_.get(), CURLOPT_USERAGENT, "chmc");
  curl_easy_setopt(curl_.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl_.get(), CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl_.get(), CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl_.get(), CURLOPT_BUFFERSIZE, 1L << 20);
  curl_easy_setopt(curl_.get(), CURLOPT_WRITEFUNCTION, &Request::on_data);
  curl_easy_setopt(curl_.get(), CURLOPT_XFERINFOFUNCTION, &Request::on_tick);
  if (!settings_.ca_bundle.empty()) curl_easy_setopt(curl_.get(), CURLOPT_CAINFO, settings_.ca_bundle.c_str());
}

std::string HubClient::get_text(const std::string& path) {
  std::string text;
  const Sink sink = [&](int64_t offset, std::string_view bytes) {
    text.resize(offset);
    text += bytes;
    if (std::ssize(text) > kMaxReplyBytes) refuse_long_reply(path);
  };
  Request request{.path = path, .timeout = settings_.query_timeout, .may_retry = retries_queries_, .sink = &sink};
  perform(request);
  return text;
}

RemoteFile HubClient::describe(const std::string& path) {
  Request request{.path = path, .timeout = settings_.query_timeout, .may_retry = retries_queries_};
  perform(request);
  const auto linked_or = [&](const char* linked, const char* own) {
    const std::string value = header(curl_.get(), linked);
    return value.empty() ? header(curl_.get(), own) : value;
  };
  std::string etag = linked_or("X-Linked-Etag", "ETag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_';
  };
  if (etag.empty() || etag.size() > 128 || !std::ranges::all_of(etag, is_plain)) {
    fail("{}{} has no usable ETag; is that a Hugging Face hub?", settings_.endpoint, path);
  }
  const std::string length = linked_or("X-Linked-Size", "Content-Length");
  const int64_t size = std::strtoll(length.c_str(), nullptr, 10);
  if (length.empty() || size < 0) fail("{}{} has no size; is that a Hugging Face hub?", settings_.endpoint, path);
  return {.path = path, .etag = etag, .size = size};
}

void HubClient::get_file(const std::string& path, int64_t offset, const Sink& sink) {
  Request request{
      .path = path, .timeout = settings_.download_timeout, .may_retry = true, .sink = &sink, .offset = offset};
  perform(request);
}

void HubClient::perform(Request& request) {
  if (settings_.offline) throw HubError("offline mode is on (HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE)");
  const std::string url = settings_.endpoint + request.path;
  int64_t furthest = request.offset;
  for (int retry = 0;;) {
    const int status = follow_redirects(request);
    if (status >= 200 && status < 400) return;
    if (status != kNoAnswer && std::ranges::count(kRetriedStatuses, status) == 0) {
      throw HubError(fmt::format("{} answered with {}", url, request.failure), status,
                     header(curl_.get(), "X-Error-Code"));
    }
    // A machine without a network learns so at once.
    if (!has_connected_ || !request.may_retry) {
      throw HubError(fmt::format("cannot reach {}: {}", settings_.endpoint, request.failure));
    }
    if (request.offset > furthest) {  // A connection that brought new bytes costs no try.
      furthest = request.offset;
      retry = 0;
      continue;
    }
    if (retry == kMaxRetries) {
      throw HubError(fmt::format("cannot get {} after {} tries: {}", url, retry + 1, request.failure));
    }
    const std::chrono::milliseconds delay = retry_delay(curl_.get(), retry++);
    spdlog::warn("{}: {}; trying again in {} s", url, request.failure, std::chrono::duration<double>(delay).count());
    wait(delay);
  }
}

int HubClient::follow_redirects(Request& request) {
  std::string url = settings_.endpoint + request.path;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    const int status = exchange(url, request);
    if (status < 300 || status >= 400) return status;
    if (request.sink == nullptr && describes_linked_file(curl_.get())) return status;
    const char* location = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &location);
    if (location == nullptr) break;
    url = location;
  }
  throw HubError(fmt::format("the redirects from {}{} lead nowhere", settings_.endpoint, request.path));
}

int HubClient::exchange(const std::string& url, Request& request) {
  CURL* curl = curl_.get();
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (!settings_.token.empty() && url.starts_with(origin(settings_.endpoint))) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + settings_.token).c_str());
  }
  if (request.offset > 0) curl_slist_append(headers.get(), fmt::format("Range: bytes={}-", request.offset).c_str());
  const long timeout = request.timeout.count();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, request.sink == nullptr ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &request);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &request);
  request.curl = curl;
  request.in_body = false;
  request.skipped = 0;
  const CURLcode result = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, nullptr);
  if (request.exception) std::rethrow_exception(request.exception);
  long sent = 0;
  curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent);
  has_connected_ = has_connected_ || sent > 0;
  request.failure = result == CURLE_OK ? status_text(curl) : curl_easy_strerror(result);
  return result == CURLE_OK ? response_status(curl) : kNoAnswer;
}

}  // namespace chmc
