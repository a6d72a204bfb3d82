#include "kernels/cpu/score_kernel.h"

#include <algorithm>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/score_kernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

// Sums run in f32 over this many entries, and in f64 beyond.
constexpr int piece = 512;

// The softmax of one row of logits.
struct Distribution {
    const float* logits;
    float* weights;  // exp(logit - peak)
    float peak = 0;
    double total = NAN;  // of the weights; NaN unless all logits are finite

    float logProbability(int id) const { return static_cast<float>(double{logits[id]} - peak - std::log(total)); }
};

void considerCandidate(const float* logits, int id, int known, int32_t* candidates) {
    int place = known;
    for (; place > 0 && logits[id] > logits[candidates[place - 1]]; --place) {
        if (place < candidateCount) candidates[place] = candidates[place - 1];
    }
    if (place < candidateCount) candidates[place] = id;
}

// Returns whether all logits are finite.
bool findCandidates(const float* logits, int count, int32_t* candidates) {
    Floats poison = hn::Zero(floats);  // zero times anything that is not finite is NaN
    const auto consider = [&](int id) KV_INLINE_LAMBDA {
        poison = hn::MulAdd(splat(logits[id]), hn::Zero(floats), poison);
        considerCandidate(logits, id, std::min(id, candidateCount), candidates);
    };
    int id = 0;
    for (; id < std::min(count, roundUp(candidateCount, lanes)); ++id) consider(id);
    Floats bar = splat(logits[candidates[candidateCount - 1]]);
    for (; id + lanes <= count; id += lanes) {
        const Floats some = load(logits + id);
        poison += some * hn::Zero(floats);
        if (hn::AllFalse(floats, some > bar)) continue;
        for (int lane = 0; lane < lanes; ++lane) consider(id + lane);
        bar = splat(logits[candidates[candidateCount - 1]]);
    }
    for (; id < count; ++id) consider(id);
    return sumOf(poison) == 0;
}

double sumInPieces(const float* values, int count) {
    double total = 0;
    int index = 0;
    while (index + lanes <= count) {
        Floats sum = hn::Zero(floats);
        for (const int end = std::min(count, index + piece); index + lanes <= end; index += lanes) {
            sum += load(values + index);
        }
        total += sumOf(sum);
    }
    return std::accumulate(values + index, values + count, total);
}

void weigh(Distribution& distribution, int count) {
    const Floats peak = splat(distribution.peak);
    const auto weightOf = [&](Floats logit) KV_INLINE_LAMBDA { return powerOfTwo((logit - peak) * splat(log2e)); };
    const float* logits = distribution.logits;
    float* weights = distribution.weights;
    int id = 0;
    for (; id + lanes <= count; id += lanes) store(weightOf(load(logits + id)), weights + id);
    for (; id < count; ++id) weights[id] = hn::GetLane(weightOf(splat(logits[id])));
    distribution.total = sumInPieces(weights, count);
}

double divergence(const Distribution& p, const Distribution& q, int count) {
    const auto shift = static_cast<float>(double{q.peak} - p.peak + std::log(q.total / p.total));
    const auto pFactor = static_cast<float>(1 / p.total);
    const auto qFactor = static_cast<float>(1 / q.total);
    double total = 0;
    HWY_ALIGN float shares[piece];
    for (int first = 0; first < count; first += piece) {
        const int length = std::min(piece, count - first);
        for (int index = 0, id = first; index < length; ++index, ++id) {
            shares[index] =
                klShare(p.weights[id] * pFactor, q.weights[id] * qFactor, q.logits[id] - p.logits[id] - shift);
        }
        total += sumInPieces(shares, length);
    }
    return total;
}

}  // namespace

void scorePosition(Rows logits, int positions, int position, int target, TokenScore* scores, Scratch& scratch) {
    Distribution reference{nullptr, scratch.take<float>(logits.width)};
    Distribution other{nullptr, scratch.take<float>(logits.width)};
    for (int row = position; row < logits.count; row += positions) {
        Distribution& own = row == position ? reference : other;
        TokenScore& score = scores[row];
        own = {reinterpret_cast<const float*>(logits.row(row)), own.weights};
        if (findCandidates(own.logits, logits.width, score.candidates)) {
            own.peak = own.logits[score.candidates[0]];
            weigh(own, logits.width);
        }
        if (std::isnan(own.total + reference.total)) {
            score.kl = NAN;
        } else {
            score.kl = row == position ? 0 : static_cast<float>(divergence(reference, own, logits.width));
        }
        score.targetLogProbability = own.logProbability(target);
        for (int place = 0; place < candidateCount; ++place) {
            score.candidateLogProbabilities[place] = own.logProbability(score.candidates[place]);
        }
    }
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(scorePosition);

void score(Workers& workers, Rows logits, int laneCount, const int32_t* targets, TokenScore* scores) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(scorePosition);
    const int positions = logits.count / laneCount;
    workers.run(positions, static_cast<size_t>(logits.count) * logits.width, [&](int position, Worker& worker) {
        kernel(logits, positions, position, targets[position], scores, worker.scratch);
    });
}

}  // namespace kvscope::cpu
#endif
