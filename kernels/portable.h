#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

// Marks the arithmetic that the CPU and the CUDA kernels both compile. It is forced inline so that each SIMD target
// vectorizes it in place.
#ifdef __CUDACC__
#define KV_PORTABLE __host__ __device__ __forceinline__
#else
#define KV_PORTABLE __attribute__((always_inline)) inline
#endif

// Before a short loop of fixed length, which must be gone for the loop around it to vectorize.
#ifdef __CUDA_ARCH__
#define KV_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define KV_UNROLL
#else
#define KV_UNROLL _Pragma("GCC unroll 16")
#endif

// Before a loop whose length is fixed in GPU kernels, which keep its values in registers.
#ifdef __CUDA_ARCH__
#define KV_UNROLL_ON_GPU KV_UNROLL
#else
#define KV_UNROLL_ON_GPU
#endif

namespace kvscope {

template <typename To, typename From>
KV_PORTABLE To bitCast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <typename T>
KV_PORTABLE constexpr T divideUp(T value, T divisor) {
    return (value + divisor - 1) / divisor;
}

template <typename T>
KV_PORTABLE constexpr T roundUp(T value, T multiple) {
    return divideUp(value, multiple) * multiple;
}

// Both keep `kept` when `other` is NaN. Unlike fminf and fmaxf they are one x86 instruction.
template <typename T>
KV_PORTABLE constexpr T lesser(T kept, T other) {
    return other < kept ? other : kept;
}

template <typename T>
KV_PORTABLE constexpr T greater(T kept, T other) {
    return other > kept ? other : kept;
}

KV_PORTABLE bool isFinite(float x) {
    return fabsf(x) < INFINITY;
}

}  // namespace kvscope
