#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>

#include <cstdint>

#include "base/tensor.h"

namespace chmc {

/// A seeded source of random tensors. They are drawn on the CPU, so that every device sees the same ones.
class Random {
 public:
  explicit Random(uint64_t seed) : generator_(at::detail::createCPUGenerator(seed)) {}

  Tensor normal(at::IntArrayRef shape) { return at::randn(shape, generator_); }
  /// In [0, 1).
  Tensor uniform(at::IntArrayRef shape) { return at::rand(shape, generator_); }

 private:
  at::Generator generator_;
};

}  // namespace chmc
