#pragma once
// A slow decoder of the trellis stream, written from docs/chmc-format.md and sharing no code with the library's.

#include <cstdint>
#include <vector>

namespace chmc::test {

/// The counts of the symbols 0 to 255.
std::vector<int64_t> plain_table(int width, int shape, int parity);

/// The matrix in row-major order. Throws if the stream breaks the page's rules.
std::vector<float> plain_decode(const std::vector<uint8_t>& stream);

}  // namespace chmc::test
