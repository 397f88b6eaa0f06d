#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace chmc {

/// Where a job runs.
struct Runtime {
  std::string device = "auto";  // auto, cpu, cuda or cuda:N
  int threads = 0;              // 0 for one on each core
  bool exact = false;           // multiply in fp32 even where 16-bit fixed point is faster
};

/// The version, the libraries of this build, and the devices that it can use.
std::string version_text();

/// A size as people type it: 4200000000, 4.2GB, "4.2 GiB", 500m. Throws InputError otherwise.
int64_t parse_size(std::string_view text);
/// Such as "4.20 GB".
std::string size_text(int64_t bytes);

}  // namespace chmc
