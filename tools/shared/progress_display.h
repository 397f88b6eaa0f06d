#pragma once

#include <string>

#include "chmc/progress.h"

namespace chmc::tools {

/// Whether stderr is a terminal.
bool draws_bars();

/// Shows progress on stderr: a bar with the time left on a terminal, and a plain line now and then elsewhere.
ProgressListener progress_display();

/// Such as "42 s", "3 min 20 s" or "2 h 5 min".
std::string duration_text(double seconds);

}  // namespace chmc::tools
