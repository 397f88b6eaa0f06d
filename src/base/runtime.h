#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <string>

#include "chmc/runtime.h"

namespace chmc {

/// Sets the threads and the allocator up, and returns the device. Refuses one that is not there.
c10::Device start_runtime(const Runtime& runtime);

/// The machine's memory, or the least of the limits on this process if that is less.
int64_t machine_memory();

/// The version and the id of this build: the part of version_text() that is the same on every machine.
std::string release_text();

}  // namespace chmc
