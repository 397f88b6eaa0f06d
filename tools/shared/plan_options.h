#pragma once

#include "chmc/quantize.h"
#include "shared/tool.h"

namespace chmc::tools {

constexpr const char* kModelHelp = "A folder, a .gguf or .chmc file, or a Hugging Face id (org/name[@revision])";

/// The options that decide a plan: size, recipe, calibration and resources.
void add_plan_options(Tool& tool, QuantizeOptions& options);

}  // namespace chmc::tools
