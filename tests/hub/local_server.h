#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace chmc::test {

struct HttpRequest {
  std::string method;
  std::string target;  // still percent-encoded
  std::string authorization;
  std::string range;
};

struct HttpReply {
  int status = 200;
  std::map<std::string, std::string> headers;
  std::string body;                 // the whole file: the server itself cuts out a requested range
  std::optional<size_t> cut_after;  // the connection drops after this many bytes
  bool ignores_range = false;
};

/// An HTTP server on a free loopback port, for the length of a scope.
class LocalServer {
 public:
  explicit LocalServer(std::function<HttpReply(const HttpRequest&)> handler);
  ~LocalServer();

  std::string url() const;
  /// The requests since the last call.
  std::vector<HttpRequest> take_requests();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace chmc::test
