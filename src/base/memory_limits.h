#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>

// The limits that may be set on this process's memory, in bytes.

namespace chmc {

constexpr int64_t kNoMemoryLimit = std::numeric_limits<int64_t>::max();

/// The least on its control group and those above it, of version 1 or 2, as set by containers, systemd and Slurm.
/// `root` has proc and sys under it.
int64_t cgroup_memory_limit(const std::filesystem::path& root);
/// What Slurm has granted the job on this machine, which some clusters enforce without control groups.
int64_t slurm_memory_limit();
/// What ulimit -v and -d leave, once the address space that holds nothing resident is taken off.
int64_t process_memory_limit();

}  // namespace chmc
