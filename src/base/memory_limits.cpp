#include "base/memory_limits.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>

#include "base/files.h"

namespace chmc {
namespace {

bool lists_memory(const std::string& names) { return ("," + names + ",").find(",memory,") != std::string::npos; }

/// This process's group in the hierarchy of version 2, or in version 1's for memory. Lines are ID:CONTROLLERS:PATH.
fs::path own_cgroup(const fs::path& root, bool version_2) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (version_2 ? controllers.empty() : lists_memory(controllers)) return path;
  }
  return {};
}

int64_t limit_of_cgroup(const fs::path& group) {
  int64_t least = kNoMemoryLimit;
  // Above memory.high, a process is slowed almost to a stop.
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(group / name) >> limit) least = std::min(least, limit);
  }
  // Version 1 also tells of the groups above a container's, which are not mounted.
  std::ifstream statistics(group / "memory.stat");
  std::string key;
  for (int64_t value = 0; statistics >> key >> value;) {
    if (key == "hierarchical_memory_limit") least = std::min(least, value);
  }
  return least;
}

/// The variable's leading number, times its unit in megabytes if it has one; 0 if it is not set.
double slurm_number(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr) return 0;
  char* unit = nullptr;
  const double number = std::strtod(text, &unit);
  const size_t power = std::string_view("KMGT").find(static_cast<char>(std::toupper(*unit)));
  return power == std::string_view::npos ? number : number * std::pow(1024, power) / 1024;
}

}  // namespace

int64_t cgroup_memory_limit(const fs::path& root) {
  int64_t least = kNoMemoryLimit;
  std::ifstream mounts(root / "proc/self/mountinfo");
  // ID PARENT DEVICE TOP MOUNT_POINT ... - TYPE SOURCE OPTIONS
  for (std::string line; std::getline(mounts, line);) {
    std::string skipped;
    std::string top;
    std::string mount_point;
    std::string type;
    std::string options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> mount_point;
    std::istringstream(line.substr(line.find(" - ") + 1)) >> skipped >> type >> skipped >> options;
    if (type != "cgroup2" && !(type == "cgroup" && lists_memory(options))) continue;
    fs::path group = root / fs::path(mount_point).relative_path();
    least = std::min(least, limit_of_cgroup(group));
    for (const fs::path& part : own_cgroup(root, type == "cgroup2").lexically_relative(top)) {
      if (part == "..") break;
      least = std::min(least, limit_of_cgroup(group /= part));
    }
  }
  return least;
}

int64_t slurm_memory_limit() {
  const double of_node = slurm_number("SLURM_MEM_PER_NODE");
  const double of_cores = slurm_number("SLURM_MEM_PER_CPU") * slurm_number("SLURM_CPUS_ON_NODE");
  const double bytes = (of_node > 0 ? of_node : of_cores) * (1 << 20);
  return bytes > 0 && bytes < 1e18 ? static_cast<int64_t>(bytes) : kNoMemoryLimit;  // 0 grants all.
}

int64_t process_memory_limit() {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  const auto limit_on = [](auto resource, int64_t idle) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || std::cmp_greater_equal(limit.rlim_cur, kNoMemoryLimit))
      return kNoMemoryLimit;
    return std::max<int64_t>(static_cast<int64_t>(limit.rlim_cur) - idle, 0);
  };
  return std::min(limit_on(RLIMIT_AS, (mapped - resident) * sysconf(_SC_PAGESIZE)), limit_on(RLIMIT_DATA, 0));
}

}  // namespace chmc
