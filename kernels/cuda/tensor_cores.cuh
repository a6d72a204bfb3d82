#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/barriers.cuh"

// The warp-wide matrix instructions. Of an 8x8 matrix of 16-bit values, a lane holds in one register row lane / 4,
// columns 2 * (lane % 4) and the next.
namespace kvscope::cuda {

__device__ inline int laneRow() {
    return laneIndex() / 4;
}

__device__ inline int laneColumn() {
    return laneIndex() % 4 * 2;
}

// A 16x16 operand: top left, bottom left, top right, bottom right.
struct WideOperand {
    uint32_t quarters[4];
};

// A 16x8 operand: top and bottom.
struct NarrowOperand {
    uint32_t halves[2];
};

// A 16x8 result in f32: [top or bottom][the lane's two columns].
struct Sums {
    float at[2][2] = {};
};

#define KV_MMA(type)                                                                                  \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                        \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "                                                \
        "{%0,%1,%2,%3};"                                                                              \
        : "+f"(sums.at[0][0]), "+f"(sums.at[0][1]), "+f"(sums.at[1][0]), "+f"(sums.at[1][1])          \
        : "r"(left.quarters[0]), "r"(left.quarters[1]), "r"(left.quarters[2]), "r"(left.quarters[3]), \
          "r"(right.halves[0]), "r"(right.halves[1]))

// sums += left * right, where the registers of `right` hold it transposed.
template <Scalar Type>
__device__ void multiplyAdd(Sums& sums, const WideOperand& left, const NarrowOperand& right) {
    if constexpr (Type == Scalar::Bf16) {
        KV_MMA("bf16");
    } else {
        KV_MMA("f16");
    }
}

#undef KV_MMA

template <Scalar Type>
__device__ uint32_t packPair(float low, float high) {
    if constexpr (Type == Scalar::Bf16) {
        return bitCast<uint32_t>(__floats2bfloat162_rn(low, high));
    } else {
        return bitCast<uint32_t>(__floats2half2_rn(low, high));
    }
}

template <Scalar Type>
__device__ float2 unpackPair(uint32_t pair) {
    if constexpr (Type == Scalar::Bf16) {
        return {BrainFloat::decode(pair), bitCast<float>(pair & 0xffff0000U)};
    } else {
        return __half22float2(bitCast<__half2>(pair));
    }
}

template <Scalar Type>
__device__ WideOperand allOnes() {
    const uint32_t ones = packPair<Type>(1, 1);
    return {{ones, ones, ones, ones}};
}

__device__ inline uint32_t transposed(uint32_t matrix) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
    return matrix;
}

// Lane 8 * m + r gives the address of row r of matrix m.
template <bool Transposes>
__device__ void loadMatrices(const std::byte* row, uint32_t (&matrices)[2]) {
    if constexpr (Transposes) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
                     : "=r"(matrices[0]), "=r"(matrices[1])
                     : "r"(sharedAddress(row)));
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                     : "=r"(matrices[0]), "=r"(matrices[1])
                     : "r"(sharedAddress(row)));
    }
}

template <bool Transposes>
__device__ void loadMatrices(const std::byte* row, uint32_t (&matrices)[4]) {
    if constexpr (Transposes) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                     : "r"(sharedAddress(row)));
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                     : "r"(sharedAddress(row)));
    }
}

}  // namespace kvscope::cuda
