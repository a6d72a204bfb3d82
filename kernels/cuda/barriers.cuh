#pragma once

#include "kernels/cuda/threads.cuh"

// Barriers in shared memory, named by their shared addresses, and the copies that complete on them.
namespace kvscope::cuda {

#if __CUDA_ARCH__ >= 900
constexpr bool copiesInBulk = true;
#else
constexpr bool copiesInBulk = false;
#endif

__device__ inline uint32_t sharedAddress(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline void initBarrier(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline void arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Returns once the phase of this parity is over.
__device__ inline void waitFor(uint32_t barrier, uint32_t parity) {
#if __CUDA_ARCH__ >= 900
#define KV_WAIT "try_wait"
#else
#define KV_WAIT "test_wait"
#endif
    asm volatile("{ .reg .pred over; AGAIN: mbarrier." KV_WAIT
                 ".parity.shared.b64 over, [%0], %1; @!over bra AGAIN; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
#undef KV_WAIT
}

// Lets bulk copies and warpgroup products, which bypass the threads, see this thread's writes to shared memory.
__device__ inline void publishWrites() {
    if constexpr (copiesInBulk) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The same for barriers that were just initialized.
__device__ inline void publishBarriers() {
    if constexpr (copiesInBulk) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// True in one lane of the warp.
__device__ inline bool isElected() {
    uint32_t elected = 0;
    asm volatile("{ .reg .pred one; elect.sync _|one, -1; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
    return elected != 0;
}

// It counts as the barrier's one arrival.
__device__ inline void copyInBulk(uint32_t target, const std::byte* source, int bytes, uint32_t barrier) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
        "l"(source), "r"(bytes), "r"(barrier)
        : "memory");
}

__device__ inline void copyChunk(uint32_t target, const std::byte* source) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
}

__device__ inline void copyWord(uint32_t target, const void* source) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(target), "l"(source) : "memory");
}

__device__ inline void arriveAfterCopies(uint32_t barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

}  // namespace kvscope::cuda
