#pragma once

#include <cmath>

/// Compiles a function for AVX-512, AVX2 and plain x86-64; the loader picks the best that the processor has.
/// Whatever the function calls in its loops must be CHMC_INLINE, so that it is compiled along.
#if defined(__x86_64__) && defined(__linux__) && !defined(__CUDACC__)
#define CHMC_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define CHMC_VECTORISED
#endif

/// Code that the CPU's vector loops and the CUDA kernels share.
#ifdef __CUDACC__
#define CHMC_INLINE __host__ __device__ __forceinline__
#else
#define CHMC_INLINE inline __attribute__((always_inline))
#endif

namespace chmc {

#ifndef __CUDACC__
/// Sums that stay in registers, where those of a plain array would go through memory. It may lie over any floats.
using EightFloats = float __attribute__((vector_size(32), aligned(4), may_alias));
#endif

/// 0 for what is too small to divide by.
CHMC_INLINE float reciprocal(float value) { return fabsf(value) > 1e-37F ? 1 / value : 0.0F; }

}  // namespace chmc
