#pragma once
// Describes packed layers to compressed-tensors.

#include <optional>
#include <string>

#include "format/folder_layout.h"
#include "format/format.h"

namespace chmc {

/// The scheme of an int grid's name, such as int4-g64, int4-g64-zp or int8-row; nothing for any other name.
std::optional<PackedScheme> scheme_of_grid(const std::string& grid);

/// The quantization_config of a model whose tensors are all dense or on int grids.
Json quantization_config(const StoredModel& model);

}  // namespace chmc
