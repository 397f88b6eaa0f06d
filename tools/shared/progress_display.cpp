#include "shared/progress_display.h"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <indicators/progress_bar.hpp>
#include <iostream>
#include <memory>

namespace chmc::tools {
namespace {

using Clock = std::chrono::steady_clock;

class Display {
 public:
  void show(std::string_view stage, int64_t done, int64_t total) {
    const Clock::time_point now = Clock::now();
    if (stage != stage_ || done < done_) {
      stage_ = stage;
      first_done_ = done;
      started_ = now;
      due_ = now + (draws_bars() ? std::chrono::milliseconds(0) : std::chrono::seconds(2));
    }
    done_ = done;
    const double elapsed = std::chrono::duration<double>(now - started_).count();
    if (done >= total) {
      if (draws_bars()) std::cerr << "\r\033[K";
      if (elapsed >= 1) std::cerr << fmt::format("{}: done in {}\n", stage, duration_text(elapsed));
      stage_.clear();
      return;
    }
    if (now < due_) return;
    due_ = now + (draws_bars() ? std::chrono::milliseconds(200) : std::chrono::seconds(15));
    const double pace = elapsed / static_cast<double>(done - first_done_);
    const std::string left =
        done > first_done_ ? ", " + duration_text(pace * static_cast<double>(total - done)) + " left" : "";
    draw(static_cast<size_t>(100 * done / total), left);
  }

 private:
  void draw(size_t percent, const std::string& left) const {
    if (!draws_bars()) {
      std::cerr << fmt::format("{}: {}%{}\n", stage_, percent, left);
      return;
    }
    namespace option = indicators::option;
    std::cerr << "\r\033[K";
    indicators::ProgressBar(option::BarWidth{20}, option::PrefixText{fmt::format("{:.30} ", stage_)},
                            option::PostfixText{fmt::format("{}%{}", percent, left)}, option::Stream{std::cerr})
        .set_progress(percent);
  }

  std::string stage_;
  int64_t first_done_ = 0;  // a resumed stage starts part of the way
  int64_t done_ = 0;
  Clock::time_point started_;
  Clock::time_point due_;
};

}  // namespace

bool draws_bars() {
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  return terminal;
}

ProgressListener progress_display() {
  return [display = std::make_shared<Display>()](std::string_view stage, int64_t done, int64_t total) {
    display->show(stage, done, total);
  };
}

std::string duration_text(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 100) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

}  // namespace chmc::tools
