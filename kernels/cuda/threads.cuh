#pragma once

#include "kernels/cuda/gpu.h"

#define KV_INLINED __device__ __forceinline__

// Launching, and what the threads of a warp or block do together.
namespace kvscope::cuda {

constexpr int warpLanes = 32;
constexpr unsigned allLanes = ~0U;

struct LaunchShape {
    dim3 blocks;
    int threads = 0;
    size_t sharedBytes = 0;
};

template <typename... Parameters, typename... Arguments>
void launch(const Gpu& gpu, void (*kernel)(Parameters...), LaunchShape shape, const Arguments&... arguments) {
    if (shape.blocks.x == 0 || shape.blocks.y == 0) return;
    if (shape.sharedBytes > 0) {
        check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   static_cast<int>(shape.sharedBytes)));
    }
    kernel<<<shape.blocks, shape.threads, shape.sharedBytes, gpu.stream()>>>(arguments...);
    check(cudaGetLastError());
}

// Calls visit with the least of 2, 4, 8 and 16 blocks of 32 channels that holds a head, as a compile-time constant.
template <typename Visitor>
void withChannelBlocks(int headDim, const Visitor& visit) {
    static_assert(largestHeadDim == 512);
    if (headDim <= 64) return visit(std::integral_constant<int, 2>{});
    if (headDim <= 128) return visit(std::integral_constant<int, 4>{});
    if (headDim <= 256) return visit(std::integral_constant<int, 8>{});
    visit(std::integral_constant<int, 16>{});
}

__device__ inline int laneIndex() {
    return static_cast<int>(threadIdx.x % warpLanes);
}

__device__ inline int warpIndex() {
    return static_cast<int>(threadIdx.x / warpLanes);
}

// The compiler knows that all lanes get the same from a shuffle, and keeps what follows from it in uniform registers.
__device__ inline int uniformWarpIndex() {
    return __shfl_sync(allLanes, warpIndex(), 0);
}

template <typename T, typename Shuffle>
__device__ T shuffleWords(T value, const Shuffle& shuffle) {
    uint32_t words[sizeof(T) / 4];
    static_assert(sizeof words == sizeof value);
    memcpy(words, &value, sizeof words);
#pragma unroll
    for (uint32_t& word : words) word = shuffle(word);
    memcpy(&value, words, sizeof words);
    return value;
}

template <typename T>
__device__ T shuffleXor(T value, int laneMask) {
    return shuffleWords(value, [&](uint32_t word) { return __shfl_xor_sync(allLanes, word, laneMask); });
}

template <typename T>
__device__ T fromLane(T value, int lane) {
    return shuffleWords(value, [&](uint32_t word) { return __shfl_sync(allLanes, word, lane); });
}

// Combines the lanes whose indices differ only in the bits from Nearest up to, but not including, Span.
template <int Nearest = 1, int Span = warpLanes, typename T, typename Combine>
__device__ T acrossLanes(T value, const Combine& combine) {
#pragma unroll
    for (int distance = Nearest; distance < Span; distance *= 2) value = combine(value, shuffleXor(value, distance));
    return value;
}

// All threads call it, and all get the result.
template <typename T, typename Combine>
__device__ T acrossBlock(T value, const Combine& combine) {
    __shared__ alignas(T) std::byte room[warpLanes * sizeof(T)];
    T* ofWarps = reinterpret_cast<T*>(room);
    value = acrossLanes(value, combine);
    if (laneIndex() == 0) ofWarps[warpIndex()] = value;
    __syncthreads();
    value = ofWarps[0];
    for (unsigned warp = 1; warp < blockDim.x / warpLanes; ++warp) value = combine(value, ofWarps[warp]);
    __syncthreads();
    return value;
}

struct Sum {
    template <typename T>
    __device__ T operator()(T left, T right) const {
        return left + right;
    }
};

struct Max {
    __device__ float operator()(float left, float right) const { return fmaxf(left, right); }
};

}  // namespace kvscope::cuda
