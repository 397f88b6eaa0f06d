#pragma once

#include <c10/core/Device.h>

#include <cstdint>

#include "chmc/runtime.h"

namespace chmc {

/// Sets the threads and the allocator up, and returns the device. Refuses one that is not there.
c10::Device start_runtime(const Runtime& runtime);

/// The machine's memory, or the container's limit if that is less.
int64_t machine_memory();

}  // namespace chmc
