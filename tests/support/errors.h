#pragma once

#include <gmock/gmock.h>

#include <string>

#include "chmc/error.h"

namespace chmc::test {

/// Matches a callable that throws an InputError with `cause` in its message.
inline auto refuses(const std::string& cause) { return testing::ThrowsMessage<InputError>(testing::HasSubstr(cause)); }

}  // namespace chmc::test
