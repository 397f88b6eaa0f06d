#pragma once

#include <cstdint>
#include <string>

#include "base/json.h"

namespace chmc {

/// The README.md of a folder, from a StoredModel's record and the size of its weights' files.
std::string model_card(const Json& record, int64_t weight_bytes);

}  // namespace chmc
