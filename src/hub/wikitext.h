#pragma once

#include <filesystem>

namespace chmc {

/// wiki.test.raw of WikiText-2, downloaded and cached on first use.
std::filesystem::path fetch_wikitext_test();

}  // namespace chmc
