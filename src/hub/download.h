#pragma once

#include <filesystem>

#include "hub/client.h"

namespace chmc {

/// Makes `destination` a copy of `file` with its size and checksum verified, unless it exists. An unfinished download
/// waits beside it for the next call. Processes that name the same `lock` file take turns; where
/// locks do not exclude, they do each other no harm.
void download(HubClient& client, const RemoteFile& file, const std::filesystem::path& destination,
              const std::filesystem::path& lock);

}  // namespace chmc
