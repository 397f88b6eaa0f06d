#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace chmc {

/// Told when a stage starts (done = 0), as it advances, and when it ends (done = total).
using ProgressListener = std::function<void(std::string_view stage, int64_t done, int64_t total)>;

void set_progress_listener(ProgressListener listener);

/// Makes the running job throw Interrupted at its next safe point. Safe in a signal handler.
void request_stop() noexcept;

}  // namespace chmc
