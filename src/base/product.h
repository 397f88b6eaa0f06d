#pragma once
// Matrix products, on the fastest arithmetic that this processor has.
//
// With AVX2 but no AVX-512, that is 16-bit fixed point: twice the multiplications of fp32 in each instruction. No BLAS
// offers it at speed. A run of up to 256 numbers shares a scale, which keeps about 13 bits of each, against the 8 of
// bf16. Everywhere else, and where exactness is asked for, LibTorch multiplies in fp32.

#include <cstdint>

#include "base/tensor.h"

namespace chmc {

/// For the whole process; it is not allowed at first. Returns the setting before.
bool allow_fixed_point(bool allowed);
bool uses_fixed_point(at::Device device);

/// A matrix [rows, depth] as an operand of products along its depth. Only where uses_fixed_point().
class FixedPoint {
 public:
  /// Of any float type.
  explicit FixedPoint(const Tensor& matrix);

  int64_t rows() const { return rows_; }
  /// Rows [first, last), where `first` is a multiple of 16. It shares this one's memory.
  FixedPoint slice(int64_t first, int64_t last) const;

  enum class Into : uint8_t { kReplace, kAdd, kAddUpperTriangle };
  /// this * other^T into the contiguous `result`. With kAddUpperTriangle, entries below the diagonal are unspecified.
  void multiply(const FixedPoint& other, const Tensor& result, Into into) const;

 private:
  int64_t rows_;
  Tensor codes_;   // [panels of 16 rows, runs, pairs of a run, 16, 2] int16
  Tensor scales_;  // [panels, runs, 16]
};

/// inputs [..., n] * weight [m, n]^T.
Tensor multiply(const Tensor& inputs, const Tensor& weight);
Tensor multiply(const Tensor& inputs, const FixedPoint& weight);

/// sum [m, n] += left [tokens, m]^T * right [tokens, n]
void add_cross_product(const Tensor& sum, const Tensor& left, const Tensor& right);
/// The same with rows [tokens, n] on both sides. Only the upper triangle of `sum` is meaningful.
void add_gram_product(const Tensor& sum, const Tensor& rows);

}  // namespace chmc
