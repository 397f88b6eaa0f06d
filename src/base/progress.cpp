#include "base/progress.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "chmc/error.h"
#include "chmc/progress.h"

namespace chmc {
namespace {

std::atomic<bool> stop_requested{false};

ProgressListener& current_listener() {
  static ProgressListener listener;
  return listener;
}

}  // namespace

void set_progress_listener(ProgressListener listener) { current_listener() = std::move(listener); }

void request_stop() noexcept { stop_requested = true; }

void check_for_stop() {
  if (stop_requested.exchange(false)) throw Interrupted();
}

Progress::Progress(std::string stage, int64_t total, int64_t done)
    : stage_(std::move(stage)), total_(total), done_(done) {
  advance(0);
}

void Progress::advance(int64_t steps) {
  check_for_stop();
  done_ = std::min(done_ + steps, total_);
  if (current_listener()) current_listener()(stage_, done_, total_);
}

}  // namespace chmc
