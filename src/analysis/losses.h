#pragma once
// The instruments that score a changed model beside the original.

#include "analysis/subject.h"

namespace chmc {

/// The loss with the first k blocks taken from the compressed model, at up to five k, and with all of that model.
Json measure_accumulation(const Subject& subject);

/// The loss of the original model under each way to round its keys and values, at 2, 3 and 4 bits.
Json measure_kv_cache(const Subject& subject);

}  // namespace chmc
