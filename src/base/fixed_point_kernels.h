#pragma once

#include <cstdint>

namespace chmc::fixed_point {

constexpr int64_t kPanelRows = 16;
constexpr int64_t kLongestRun = 256;

/// Whether this processor multiplies faster with these kernels than in fp32.
bool is_fastest();

/// A matrix of floats; one of its strides is 1.
struct Floats {
  const float* values;
  int64_t depth;
  int64_t row_stride;
  int64_t depth_stride;
};

/// The memory of a FixedPoint. What lies beyond the matrix's rows or depth is zero.
struct Panels {
  int16_t* codes;
  float* scales;
  int64_t rows;
  int64_t runs;
  int64_t pairs;  // in a run; a multiple of 8
};

struct Result {
  float* values;  // [left rows, right rows]
  bool add;
  bool upper;  // only the tiles that reach the upper triangle
};

void pack(const Floats& matrix, const Panels& panels);
void multiply(const Panels& left, const Panels& right, const Result& result);

}  // namespace chmc::fixed_point
