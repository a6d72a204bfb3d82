#pragma once

#include "kernels/cuda/tensor_cores.cuh"

// Hopper's matrix products, which four warps issue together and which run on while they do other work. Each warp gives
// 16 rows of the left operand from its registers, and gets those rows of the result.
namespace kvscope::cuda {

constexpr int warpgroupWarps = 4;
constexpr int warpgroupThreads = warpgroupWarps * warpLanes;
// The right operand lies in shared memory as 8x8 matrices of 16-byte rows.
constexpr int coreMatrixBytes = 128;

// The strides lead from one 8x8 matrix to the next: along the sum, and along the result's columns.
__device__ inline uint64_t describeOperand(uint32_t address, uint32_t sumStride, uint32_t columnStride) {
    return uint64_t{columnStride >> 4} << 32 | (sumStride >> 4 << 16 | address >> 4);
}

// The 64-bit sum would carry, which an address never does.
__device__ inline uint64_t advanced(uint64_t operand, uint32_t bytes) {
    return operand >> 32 << 32 | (static_cast<uint32_t>(operand) + (bytes >> 4));
}

#define KV_SUMS(n) "+f"(sums[n].at[0][0]), "+f"(sums[n].at[0][1]), "+f"(sums[n].at[1][0]), "+f"(sums[n].at[1][1])
#define KV_EIGHT_SUMS(n)                                                                                        \
    KV_SUMS(n), KV_SUMS(n + 1), KV_SUMS(n + 2), KV_SUMS(n + 3), KV_SUMS(n + 4), KV_SUMS(n + 5), KV_SUMS(n + 6), \
        KV_SUMS(n + 7)
#define KV_FIRST_32                                                                                                   \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%" \
    "30,%31"
#define KV_OPERANDS                                                                                         \
    "r"(left.quarters[0]), "r"(left.quarters[1]), "r"(left.quarters[2]), "r"(left.quarters[3]), "l"(right), \
        "r"(static_cast<int>(adds)), "n"(static_cast<int>(RowsAreSummed))

// Starts sums (+)= left * right in bf16. The rows of `right` in memory run along the sum if RowsAreSummed, and else
// along the result's columns.
template <bool RowsAreSummed, int N>
KV_INLINED void startProduct(Sums (&sums)[N], const WideOperand& left, uint64_t right, bool adds) {
    static_assert(N == 8 || N == 16);
    if constexpr (N == 8) {
        asm volatile(
            "{ .reg .pred adds; setp.ne.b32 adds, %37, 0;"
            "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" KV_FIRST_32
            "},"
            "{%32,%33,%34,%35}, %36, adds, 1, 1, %38; }"
            : KV_EIGHT_SUMS(0)
            : KV_OPERANDS);
    } else {
        asm volatile(
            "{ .reg .pred adds; setp.ne.b32 adds, %69, 0;"
            "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" KV_FIRST_32
            ","
            "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"
            "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63},"
            "{%64,%65,%66,%67}, %68, adds, 1, 1, %70; }"
            : KV_EIGHT_SUMS(0), KV_EIGHT_SUMS(8)
            : KV_OPERANDS);
    }
}

// Keeps the compiler from moving other uses of the sums past this point.
template <int N>
KV_INLINED void pin(Sums (&sums)[N]) {
#pragma unroll
    for (int index = 0; index < N; ++index) asm volatile("" : KV_SUMS(index)::"memory");
}

#undef KV_OPERANDS
#undef KV_FIRST_32
#undef KV_EIGHT_SUMS
#undef KV_SUMS

KV_INLINED void beginProducts() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

KV_INLINED void endProducts() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the last `Later` groups of products, among which are those into `sums`.
template <int Later, int N>
KV_INLINED void awaitProducts(Sums (&sums)[N]) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Later) : "memory");
    pin(sums);
}

// Lane 8 * m + r gives the address of row r of quarter m.
KV_INLINED void storeMatrices(uint32_t row, const WideOperand& operand) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row), "r"(operand.quarters[0]),
                 "r"(operand.quarters[1]), "r"(operand.quarters[2]), "r"(operand.quarters[3]));
}

}  // namespace kvscope::cuda
