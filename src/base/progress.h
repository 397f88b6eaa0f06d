#pragma once

#include <cstdint>
#include <string>

namespace chmc {

/// A safe point: throws Interrupted once a stop has been requested.
void check_for_stop();

/// Reports one stage of a job to the progress listener. Every report is a safe point.
class Progress {
 public:
  Progress(std::string stage, int64_t total, int64_t done = 0);
  void advance(int64_t steps = 1);

 private:
  std::string stage_;
  int64_t total_;
  int64_t done_;
};

}  // namespace chmc
