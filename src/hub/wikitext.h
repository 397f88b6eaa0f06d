#pragma once

#include <filesystem>
#include <string_view>

namespace chmc {

/// wiki.test.raw of WikiText-2, downloaded and cached on first use.
std::filesystem::path fetch_wikitext_test();

/// The same, from an archive that has this SHA-256 in place of the published one.
std::filesystem::path fetch_wikitext_test(std::string_view archive_sha256);

}  // namespace chmc
