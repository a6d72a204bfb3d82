#include "kernels/cuda/cuda_layer_kernels.h"
#include "kernels/cuda/fill.cuh"
#include "kernels/cuda/launches.h"
#include "kernels/expert_choice.h"

namespace kvscope::cuda {
namespace {

constexpr int rowsPerBlock = 4;

struct WarpTeam {
    __device__ static int index() { return laneIndex(); }
    __device__ static int size() { return warpLanes; }
    __device__ static void sync() { __syncwarp(); }

    template <typename T, typename Combine>
    __device__ static T combine(T value, const Combine& how) {
        return acrossLanes(value, how);
    }
};

// One warp a row.
__global__ void chooseForRows(ChoiceCall call) {
    const int row = blockIdx.x * rowsPerBlock + warpIndex();
    if (row < call.logits.count) chooseExpertsOf(call, row, WarpTeam{});
}

struct SummedRun {
    ExpertSum call;

    __device__ FilledRun operator()(int row, int column) const {
        FilledRun sums = call.clears ? FilledRun{} : loadRun<fillLength>(call.sums, row, column);
        for (int rank = 0; rank < call.chosen; ++rank) {
            const ExpertChoice choice = call.choices[static_cast<size_t>(row) * call.chosen + rank];
            const int own = choice.index - call.firstIndex;
            if (own < 0 || own >= call.outputs.count) continue;
            const FilledRun outputs = loadRun<fillLength>(call.outputs, own, column);
#pragma unroll
            for (int index = 0; index < fillLength; ++index) sums[index] += choice.weight * outputs[index];
        }
        return sums;
    }
};

}  // namespace

void CudaLayerKernels::chooseExperts(const ChoiceCall& call) {
    launch(m_gpu, chooseForRows, {dim3(divideUp(call.logits.count, rowsPerBlock)), rowsPerBlock * warpLanes}, call);
}

void CudaLayerKernels::pickRows(Rows from, const int32_t* indices, Rows to) {
    copyRows(m_gpu, from, indices, to);
}

void CudaLayerKernels::addExperts(const ExpertSum& call) {
    fill(m_gpu, call.sums, SummedRun{call});
}

}  // namespace kvscope::cuda
