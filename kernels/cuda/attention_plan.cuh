#pragma once

#include "kernels/cuda/runs.cuh"
#include "kernels/cuda/threads.cuh"

// How attention is shared out among blocks, and how their parts come together.
//
// A row is one query head of one query. A block takes some rows that share a sequence and a KV head, so that they
// unpack each key once, and one split of the tokens that they see.
namespace kvscope::cuda {

// Softmax is taken in base 2.
constexpr float log2OfE = 1.44269504F;
// Finite, so that the difference of two is never NaN.
constexpr float noExponent = -1e30F;

// Four channels of a row over some of its tokens. Weights are relative to 2^exponent.
struct PartialRow {
    Run<float, 4> sums{};
    float exponent = noExponent;
    float weight = 0;

    // In memory, a row's sums are followed by its exponent and weight.
    static constexpr int extraFloats = 4;

    __device__ static PartialRow load(const float* row, int headDim, int channel) {
        const float2 totals = *reinterpret_cast<const float2*>(row + headDim);
        return {*reinterpret_cast<const Run<float, 4>*>(row + channel), totals.x, totals.y};
    }

    __device__ void save(float* row, int headDim, int channel) const {
        *reinterpret_cast<Run<float, 4>*>(row + channel) = sums;
        if (channel == 0) *reinterpret_cast<float2*>(row + headDim) = {exponent, weight};
    }

    __device__ void merge(const PartialRow& other) {
        const float highest = fmaxf(exponent, other.exponent);
        const float own = exp2f(exponent - highest);
        const float others = exp2f(other.exponent - highest);
#pragma unroll
        for (int index = 0; index < 4; ++index) sums[index] = fmaf(sums[index], own, other.sums[index] * others);
        weight = fmaf(weight, own, other.weight * others);
        exponent = highest;
    }

    __device__ void finish(const AttentionCall& call, int query, int queryHead, int channel) const {
        const float factor = weight == 0 ? 0 : 1 / weight;
        const Run<float, 4> output{sums[0] * factor, sums[1] * factor, sums[2] * factor, sums[3] * factor};
        storeRun(call.output, query, queryHead * call.cache.layout.headDim + channel, output);
        if (channel > 0 || call.logWeights == nullptr) return;
        call.logWeights[static_cast<size_t>(query) * call.queryHeads + queryHead] = exponent + log2f(weight);
    }
};

struct AttentionPlan {
    AttentionCall call;
    int headsPerKvHead = 0;
    int queriesPerSequence = 0;
    int rows = 0;  // of one sequence and KV head
    int rowsPerBlock = 0;
    int rowBlocks = 0;
    int splits = 1;
    float* partials = nullptr;  // [query][query head][split], if there are several splits

    int blocksPerSplit() const { return call.sequences * rowBlocks * call.cache.layout.heads; }

    void setRowsPerBlock(int count) {
        rowsPerBlock = count;
        rowBlocks = divideUp(rows, count);
    }
};

// What a kernel can do, from which the number of splits follows.
struct KernelPace {
    int residentBlocks = 0;  // on the whole device
    int tokensPerStep = 0;   // of one block
    double stepNanoseconds = 0;
};

struct SplitChoice {
    int splits = 1;
    double nanoseconds = INFINITY;  // an estimate, for choosing between launches
};

SplitChoice chooseSplits(const AttentionPlan& plan, const KernelPace& pace);
// Sets the splits and makes room for their partial rows.
void useSplits(AttentionPlan& plan, int splits, Scratch& scratch);

// These two choose the plan's blocks and splits, and launch.
void attendInF32(const Gpu& gpu, AttentionPlan& plan, Scratch& scratch);
template <int Blocks>
void attendOnTensorCores(const Gpu& gpu, AttentionPlan& plan, Scratch& scratch);
bool suitsTensorCores(const AttentionCall& call);

struct Span {
    int begin = 0;
    int end = 0;

    __device__ bool holds(int index) const { return index >= begin && index < end; }
    __device__ bool holds(Span other) const { return other.begin >= begin && other.end <= end; }
    __device__ bool meets(Span other) const { return other.begin < end && other.end > begin; }
};

class BlockWork {
public:
    __device__ explicit BlockWork(const AttentionPlan& plan) : m_plan(plan) {
        unsigned rest = blockIdx.x;
        const auto take = [&](unsigned count) {
            const unsigned digit = rest % count;
            rest /= count;
            return static_cast<int>(digit);
        };
        head = take(plan.call.cache.layout.heads);
        m_split = take(plan.splits);
        // The last rows see the most tokens, so they start first.
        rows.begin = (plan.rowBlocks - 1 - take(plan.rowBlocks)) * plan.rowsPerBlock;
        rows.end = min(plan.rows, rows.begin + plan.rowsPerBlock);
        m_sequence = static_cast<int>(rest);
    }

    __device__ int queryOf(int row) const {
        return m_sequence * m_plan.queriesPerSequence + static_cast<int>(unsigned(row) / m_plan.headsPerKvHead);
    }

    __device__ int queryHeadOf(int row) const {
        return head * m_plan.headsPerKvHead + static_cast<int>(unsigned(row) % m_plan.headsPerKvHead);
    }

    __device__ Rows headOf(const Rows& all, int row) const {
        const int headDim = m_plan.call.cache.layout.headDim;
        return all.slice(queryOf(row), 1).columns(queryHeadOf(row) * headDim, headDim);
    }

    __device__ Span tokensSeenBy(int row) const {
        const int query = queryOf(row);
        return {__ldg(m_plan.call.firstVisible + query), __ldg(m_plan.call.lastVisible + query) + 1};
    }

    __device__ Span tokensSeenByAny(Span someRows) const {
        return {tokensSeenBy(someRows.begin).begin, tokensSeenBy(someRows.end - 1).end};
    }

    __device__ Span tokensSeenByAll(Span someRows) const {
        return {tokensSeenBy(someRows.end - 1).begin, tokensSeenBy(someRows.begin).end};
    }

    // This block's share of the tiles that hold the tokens.
    __device__ Span ownTiles(Span tokens, int tileTokens) const {
        if (tokens.end <= tokens.begin) return {};
        const int first = tokens.begin / tileTokens;
        const int end = divideUp(tokens.end, tileTokens);
        const int share = divideUp(end - first, m_plan.splits);
        return {first + m_split * share, min(end, first + (m_split + 1) * share)};
    }

    __device__ StoredRow storedRow(int position) const {
        const AttentionCall& call = m_plan.call;
        const int32_t* table = call.blockTables + static_cast<size_t>(m_sequence) * call.tableStride;
        return call.cache.row(slotOf(table, position, call.cache.layout.pageTokens), head);
    }

    // What turns a product of a query and the codes' values into a power of two.
    __device__ float scoreScale() const {
        return m_plan.call.scale * m_plan.call.cache.headScale(Keys, head) * log2OfE;
    }

    __device__ void emit(int row, int channel, PartialRow partial) const {
        const AttentionCall& call = m_plan.call;
        const float headScale = partial.weight == 0 ? 0 : call.cache.headScale(Values, head);
        for (float& sum : partial.sums.values) sum *= headScale;
        if (m_plan.splits == 1) return partial.finish(call, queryOf(row), queryHeadOf(row), channel);
        const int headDim = call.cache.layout.headDim;
        const size_t index = (static_cast<size_t>(queryOf(row)) * call.queryHeads + queryHeadOf(row)) * m_plan.splits;
        partial.save(m_plan.partials + (index + m_split) * (headDim + PartialRow::extraFloats), headDim, channel);
    }

    int head;
    Span rows;

private:
    const AttentionPlan& m_plan;
    int m_sequence;
    int m_split;
};

}  // namespace kvscope::cuda
