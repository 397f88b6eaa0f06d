#include "base/memory_limits.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>

#include "base/files.h"
#include "base/runtime.h"

namespace chmc::test {
namespace {

int64_t limit_among(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  for (const auto& [name, contents] : files) {
    fs::create_directories((root / name).parent_path());
    write_file(root / name, contents);
  }
  return cgroup_memory_limit(root.path());
}

TEST(MemoryLimits, AreTheLeastAboveAGroupOfVersion2) {
  std::map<std::string, std::string> files{
      {"proc/self/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:2 / /cg rw shared:4 - cgroup2 cgroup2 rw\n"},
      {"proc/self/cgroup", "0::/user.slice/job:7/step\n"},
      {"cg/other.slice/memory.max", "1\n"},
      {"cg/user.slice/job:7/step/memory.max", "max\n"}};
  EXPECT_EQ(limit_among(files), kNoMemoryLimit);
  files["cg/user.slice/job:7/memory.max"] = "3000\n";
  EXPECT_EQ(limit_among(files), 3000);
  files["cg/user.slice/memory.high"] = "2000\n";
  EXPECT_EQ(limit_among(files), 2000);
}

TEST(MemoryLimits, AreFoundInAContainerOfVersion1) {
  std::map<std::string, std::string> files{
      {"proc/self/mountinfo", "2 1 0:2 /docker/a /cg/memory rw - cgroup cgroup rw,cpu,memory\n"},
      {"proc/self/cgroup", "5:pids:/\n4:cpu,memory:/docker/a/inner\n"},
      {"cg/memory/memory.limit_in_bytes", "9223372036854771712\n"},
      {"cg/memory/inner/memory.limit_in_bytes", "3000\n"}};
  EXPECT_EQ(limit_among(files), 3000);
  files["cg/memory/memory.stat"] = "cache 5\nhierarchical_memory_limit 2000\n";
  EXPECT_EQ(limit_among(files), 2000);
}

TEST(MemoryLimits, FollowSlurm) {
  setenv("SLURM_MEM_PER_NODE", "0", 1);
  setenv("SLURM_MEM_PER_CPU", "100", 1);
  setenv("SLURM_CPUS_ON_NODE", "3", 1);
  EXPECT_EQ(machine_memory(), 300 << 20);
  setenv("SLURM_MEM_PER_NODE", "1G", 1);
  EXPECT_EQ(slurm_memory_limit(), 1 << 30);
  for (const char* name : {"SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"}) unsetenv(name);
  EXPECT_EQ(slurm_memory_limit(), kNoMemoryLimit);
}

}  // namespace
}  // namespace chmc::test
