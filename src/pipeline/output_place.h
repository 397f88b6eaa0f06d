#pragma once

#include <string>
#include <vector>

#include "base/files.h"

// What can be learnt of an output's place before any work is done. The paths here are absolute.

namespace chmc {

/// With links resolved in all but the last part.
fs::path located(const fs::path& path);
/// Where writing to `output` lands: with every link followed, even one whose target is yet to be made.
fs::path landing_place(const std::string& output);
fs::path nearest_existing(fs::path path);

/// Refuses unless files can be made in `folder`, or in what exists of it.
void check_writable(const fs::path& folder);
/// Refuses unless `file` is missing, or is a file or link that a rename can replace.
void check_replaceable(const fs::path& file);
/// Whether files can be renamed between an existing folder and a new one beside it, as they cannot at a mount point.
bool has_room_beside(const fs::path& folder);

/// Refuses to replace an `entry` that is one of the inputs, or that one of them links to.
void check_not_input(const fs::path& entry, const std::vector<fs::path>& inputs);
/// Whether `inner` is `outer` or under it.
bool lies_within(const fs::path& inner, const fs::path& outer);

}  // namespace chmc
