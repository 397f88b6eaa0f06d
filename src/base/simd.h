#pragma once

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
