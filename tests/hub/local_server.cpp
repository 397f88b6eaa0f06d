#include "hub/local_server.h"

#include <httplib.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

namespace chmc::test {
namespace {

void send(const HttpReply& reply, const httplib::Request& request, httplib::Response& response) {
  const bool is_partial = reply.status == 200 && !request.ranges.empty() && !reply.ignores_range;
  // The library cuts every reply to the requested range, and has no switch for that.
  if (!is_partial) const_cast<httplib::Request&>(request).ranges.clear();
  response.status = is_partial ? 206 : reply.status;
  for (const auto& [name, value] : reply.headers) response.set_header(name, value);
  if (!reply.cut_after) {
    response.set_content(reply.body, "application/octet-stream");
    return;
  }
  response.set_content_provider(reply.body.size(), "application/octet-stream",
                                [reply](size_t offset, size_t length, httplib::DataSink& sink) {
                                  sink.write(reply.body.data() + offset, std::min(length, *reply.cut_after));
                                  return length <= *reply.cut_after;
                                });
}

}  // namespace

struct LocalServer::State {
  httplib::Server server;
  std::thread thread;
  int port = 0;
  std::mutex mutex;
  std::vector<HttpRequest> requests;
};

LocalServer::LocalServer(std::function<HttpReply(const HttpRequest&)> handler) : state_(std::make_unique<State>()) {
  state_->server.new_task_queue = [] { return new httplib::ThreadPool(2); };
  state_->server.set_keep_alive_max_count(1);
  state_->server.Get(".*", [this, answer = std::move(handler)](const auto& request, auto& response) {
    const std::scoped_lock lock(state_->mutex);
    state_->requests.push_back(
        {request.method, request.target, request.get_header_value("Authorization"), request.get_header_value("Range")});
    send(answer(state_->requests.back()), request, response);
  });
  state_->port = state_->server.bind_to_any_port("127.0.0.1");
  state_->thread = std::thread([this] { state_->server.listen_after_bind(); });
  state_->server.wait_until_ready();
}

LocalServer::~LocalServer() {
  state_->server.stop();
  state_->thread.join();
}

std::string LocalServer::url() const { return "http://127.0.0.1:" + std::to_string(state_->port); }

std::vector<HttpRequest> LocalServer::take_requests() {
  const std::scoped_lock lock(state_->mutex);
  return std::exchange(state_->requests, {});
}

}  // namespace chmc::test
