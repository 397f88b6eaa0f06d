#pragma once
// Tensors, and the free functions that are used throughout. Far quicker to compile than <ATen/ATen.h>.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <cstdint>
#include <span>

namespace chmc {

using at::Tensor;

constexpr int64_t ceil_divide(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }

/// The elements of a contiguous tensor on the CPU.
template <typename T>
std::span<T> elements(const Tensor& tensor) {
  TORCH_INTERNAL_ASSERT(tensor.is_cpu() && tensor.is_contiguous());
  return {tensor.data_ptr<T>(), static_cast<size_t>(tensor.numel())};
}

inline double to_number(const Tensor& scalar) { return scalar.item<double>(); }

}  // namespace chmc
