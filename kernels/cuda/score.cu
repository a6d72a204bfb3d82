#include "kernels/cuda/launches.h"
#include "kernels/cuda/threads.cuh"

// Two launches of [lanes, positions], so that the lanes of a position meet the reference's logits in the L2 cache.
// The first finds each row's normalizer and likeliest tokens, and the second the KL.
namespace kvscope::cuda {
namespace {

constexpr int blockThreads = 512;
constexpr int loadsInFlight = 4;

struct Candidate {
    float logit = -INFINITY;
    int32_t token = INT32_MAX;

    __device__ bool beats(const Candidate& other) const {
        return logit > other.logit || (logit == other.logit && token < other.token);
    }
};

struct BlockRow {
    int position;
    int index;

    __device__ BlockRow(const Rows& logits, int lanes)
        : position(static_cast<int>(blockIdx.x) / lanes),
          index(static_cast<int>(blockIdx.x) % lanes * (logits.count / lanes) + position) {}
};

__device__ const float* logitsOf(const Rows& logits, int row) {
    return reinterpret_cast<const float*>(logits.row(row));
}

__global__ void __launch_bounds__(blockThreads)
    rankTokens(Rows logits, int lanes, const int32_t* targets, TokenScore* scores, double* logNormalizers) {
    const BlockRow row(logits, lanes);
    const float* own = logitsOf(logits, row.index);
    Candidate best[candidateCount];
    float sum = 0;  // of exp(logit - best[0].logit)
    bool finite = true;
    for (int first = threadIdx.x; first < logits.width; first += loadsInFlight * blockThreads) {
        float loaded[loadsInFlight];
#pragma unroll
        for (int load = 0; load < loadsInFlight; ++load)
            loaded[load] = own[min(first + load * blockThreads, logits.width - 1)];
#pragma unroll
        for (int load = 0; load < loadsInFlight; ++load) {
            Candidate entry{loaded[load], first + load * blockThreads};
            if (entry.token >= logits.width) break;
            finite = finite && isFinite(entry.logit);
            const float ratio = expf(-fabsf(entry.logit - best[0].logit));
            sum = entry.logit > best[0].logit ? fmaf(sum, ratio, 1) : sum + ratio;
            if (!entry.beats(best[candidateCount - 1])) continue;
#pragma unroll
            for (Candidate& kept : best) {
                const Candidate earlier = kept;
                if (!entry.beats(earlier)) continue;
                kept = entry;
                entry = earlier;
            }
        }
    }
    const float highest = acrossBlock(best[0].logit, Max{});
    const double total = acrossBlock(static_cast<double>(sum * expf(best[0].logit - highest)), Sum{});
    const double logNormalizer = __syncthreads_and(finite) != 0 ? highest + log(total) : NAN;

    TokenScore& score = scores[row.index];
    for (int rank = 0; rank < candidateCount; ++rank) {
        const Candidate winner = acrossBlock(
            best[0], [](const Candidate& left, const Candidate& right) { return right.beats(left) ? right : left; });
        if (winner.token == best[0].token) {
#pragma unroll
            for (int place = 0; place < candidateCount; ++place) {
                best[place] = place + 1 < candidateCount ? best[place + 1] : Candidate{};
            }
        }
        if (threadIdx.x > 0) continue;
        score.candidates[rank] = winner.token < logits.width ? winner.token : 0;
        score.candidateLogProbabilities[rank] = static_cast<float>(winner.logit - logNormalizer);
    }
    if (threadIdx.x > 0) return;
    logNormalizers[row.index] = logNormalizer;
    score.targetLogProbability = static_cast<float>(own[targets[row.position]] - logNormalizer);
}

__global__ void __launch_bounds__(blockThreads)
    sumDivergence(Rows logits, int lanes, const double* logNormalizers, TokenScore* scores) {
    const BlockRow row(logits, lanes);
    const float* own = logitsOf(logits, row.index);
    const float* reference = logitsOf(logits, row.position);
    const auto ownNormalizer = static_cast<float>(logNormalizers[row.index]);
    const auto referenceNormalizer = static_cast<float>(logNormalizers[row.position]);
    const auto shift = static_cast<float>(logNormalizers[row.index] - logNormalizers[row.position]);
    float sum = 0;
    if (row.index != row.position) {
#pragma unroll loadsInFlight
        for (int token = threadIdx.x; token < logits.width; token += blockThreads) {
            sum += klShare(expf(reference[token] - referenceNormalizer), expf(own[token] - ownNormalizer),
                           own[token] - reference[token] - shift);
        }
    }
    sum = acrossBlock(sum, Sum{});
    if (threadIdx.x == 0) scores[row.index].kl = isnan(shift) ? NAN : sum;
}

}  // namespace

void score(const Gpu& gpu, Rows logits, int lanes, const int32_t* targets, TokenScore* scores, Scratch& scratch) {
    auto* logNormalizers = reinterpret_cast<double*>(scratch.atLeast(sizeof(double) * logits.count));
    const LaunchShape shape{dim3(logits.count), blockThreads};
    launch(gpu, rankTokens, shape, logits, lanes, targets, scores, logNormalizers);
    launch(gpu, sumDivergence, shape, logits, lanes, logNormalizers, scores);
}

}  // namespace kvscope::cuda
