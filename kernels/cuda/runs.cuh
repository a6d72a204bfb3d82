#pragma once

#include <cuda_bf16.h>

#include "kernels/rows.h"

// A thread moves a short run of a row's values at once, in one access if the run is whole and aligned.
namespace kvscope::cuda {

template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Run {
    T values[N];

    __device__ T& operator[](int index) { return values[index]; }
    __device__ const T& operator[](int index) const { return values[index]; }
};

// As words, in accesses of 16 bytes. No thread of the kernel may write them.
template <typename T>
__device__ auto loadWhole(const T* source) {
    Run<uint32_t, sizeof(T) / 4> words;
#pragma unroll
    for (int index = 0; index < sizeof(T) / sizeof(uint4); ++index)
        reinterpret_cast<uint4*>(words.values)[index] = __ldg(reinterpret_cast<const uint4*>(source) + index);
    return words;
}

template <typename T, int N>
__device__ bool movesAtOnce(const Rows& rows, const std::byte* first, int column) {
    return column + N <= rows.width && reinterpret_cast<uintptr_t>(first) % alignof(Run<T, N>) == 0;
}

// Columns past the row's end read as zero.
template <int N>
__device__ Run<float, N> loadRun(const Rows& rows, int row, int column) {
    const std::byte* first = rows.row(row) + column * bytesOf(rows.type);
    Run<float, N> run;
    if (rows.type == Scalar::Bf16 && movesAtOnce<uint16_t, N>(rows, first, column)) {
        const auto pairs = *reinterpret_cast<const Run<uint32_t, N / 2>*>(first);
#pragma unroll
        for (int index = 0; index < N; ++index) run[index] = BrainFloat::decode(pairs[index / 2] >> (index % 2 * 16));
    } else if (rows.type == Scalar::F32 && movesAtOnce<float, N>(rows, first, column)) {
        run = *reinterpret_cast<const Run<float, N>*>(first);
    } else {
#pragma unroll
        for (int index = 0; index < N; ++index) {
            run[index] = column + index < rows.width ? loadScalar(rows.type, first, index) : 0;
        }
    }
    return run;
}

// Columns past the row's end are dropped.
template <int N>
__device__ void storeRun(const Rows& rows, int row, int column, const Run<float, N>& run) {
    std::byte* first = rows.row(row) + column * bytesOf(rows.type);
    if (rows.type == Scalar::Bf16 && movesAtOnce<uint16_t, N>(rows, first, column)) {
        Run<uint32_t, N / 2> pairs;
#pragma unroll
        for (int index = 0; index < N; index += 2) {
            pairs[index / 2] = bitCast<uint32_t>(__floats2bfloat162_rn(run[index], run[index + 1]));
        }
        *reinterpret_cast<Run<uint32_t, N / 2>*>(first) = pairs;
    } else if (rows.type == Scalar::F32 && movesAtOnce<float, N>(rows, first, column)) {
        *reinterpret_cast<Run<float, N>*>(first) = run;
    } else {
#pragma unroll
        for (int index = 0; index < N; ++index) {
            if (column + index < rows.width) storeScalar(rows.type, first, index, run[index]);
        }
    }
}

// A dense vector of f32, seen as one row.
__device__ inline Rows asRow(const float* values, int width) {
    return {reinterpret_cast<std::byte*>(const_cast<float*>(values)), Scalar::F32, 1, width, width};
}

}  // namespace kvscope::cuda
