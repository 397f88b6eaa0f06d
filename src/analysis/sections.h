#pragma once
// Each adds the section of one instrument to the page, from its JSON, and returns the finding that it opens with.

#include <string>

#include "base/json.h"
#include "report/page.h"

namespace chmc {

std::string show_cone(Page& page, const Json& result);
std::string show_weight_spectrum(Page& page, const Json& result);
std::string show_block_drift(Page& page, const Json& result);
std::string show_layer_drift(Page& page, const Json& result);
std::string show_accumulation(Page& page, const Json& result);
std::string show_topology(Page& page, const Json& result);
std::string show_kv_cache(Page& page, const Json& result);

}  // namespace chmc
