#pragma once

#include <string>
#include <vector>

#include "grid/grid.h"

namespace chmc {

/// The block types of GGUF that we round to, as llama.cpp spells them (Q4_0, IQ4_NL, Q4_K, ...), smallest first.
const std::vector<std::string>& ggml_grid_names();

/// The grid of one of those names. It encodes to the one part "blocks", [rows, bytes of a row] uint8.
GridPtr ggml_grid(const std::string& name, const ScaleSearch& search);

}  // namespace chmc
