#pragma once

#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/partial_row.cuh"

// How attention is shared out among blocks.
//
// A row is one query head of one query. A block takes some rows that share a sequence and a KV head, so that they
// unpack each key once, and one split of the tokens that they see.
namespace kvscope::cuda {

struct AttentionPlan {
    AttentionCall call;
    Divisor kvHeads;
    Divisor headsPerKvHead;
    Divisor pageTokens;
    int queriesPerSequence = 0;
    int rows = 0;  // of one sequence and KV head
    int rowsPerBlock = 0;
    Divisor rowBlocks;
    Divisor splits;
    int tokensPerSplit = 0;        // the last split takes all that is left
    float* partials = nullptr;     // [query][query head][split], if there are several splits
    uint32_t* arrivals = nullptr;  // of each set of splits, if its last block is to merge them

    int blocksPerSplit() const { return call.sequences * rowBlocks.value() * kvHeads.value(); }

    void setRowsPerBlock(int count) {
        rowsPerBlock = count;
        rowBlocks = Divisor(divideUp(rows, count));
    }

    __host__ __device__ int partialFloats() const { return call.cache.layout.headDim + PartialRow::extraFloats; }

    __device__ float* partialsOf(int query, int queryHead) const {
        return partials + (static_cast<size_t>(query) * call.queryHeads + queryHead) * splits.value() * partialFloats();
    }

    // A warp's work, for one block of channels.
    KV_INLINED void mergeSplits(int query, int queryHead, int block) const {
        const int headDim = call.cache.layout.headDim;
        const int channel = block * blockChannels + mergedChannel();
        const float* parts = partialsOf(query, queryHead);
        const PartialRow merged = mergeInWarp(splits.value(), [&](int split) {
            return PartialRow::load(parts + split * partialFloats(), headDim, min(channel, headDim - 4));
        });
        if (leadsMerge() && channel < headDim) merged.finish(call, query, queryHead, channel);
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
    int tokensPerSplit = 0;
    double nanoseconds = INFINITY;  // an estimate, for choosing between launches
};

SplitChoice chooseSplits(const AttentionPlan& plan, const KernelPace& pace);
// Sets the splits and makes room for their partial rows.
void useSplits(AttentionPlan& plan, const SplitChoice& choice, Scratch& scratch);
// Where that is quicker than a kernel of its own. The blocks must call mergeSplitsIfLast.
void letLastBlocksMerge(const Gpu& gpu, AttentionPlan& plan, int blockThreads);

// These choose the plan's blocks and splits, and launch.
void attendInF32(const Gpu& gpu, AttentionPlan& plan, Scratch& scratch);
template <int Blocks>
void attendOnTensorCores(const Gpu& gpu, AttentionPlan& plan, Scratch& scratch);
// For Hopper, and heads of up to 128 channels. Returns false if it cannot.
bool attendInWarpgroups(const Gpu& gpu, AttentionPlan& plan, Scratch& scratch);
bool suitsTensorCores(const AttentionCall& call);

struct Span {
    int begin = 0;
    int end = 0;

    __device__ bool holds(int index) const { return index >= begin && index < end; }
    __device__ bool holds(Span other) const { return other.begin >= begin && other.end <= end; }
    __device__ bool meets(Span other) const { return other.begin < end && other.end > begin; }
};

struct RowTarget {
    int query;
    int queryHead;
    float headScale;  // of V
};

class BlockWork {
public:
    __device__ explicit BlockWork(const AttentionPlan& plan) : m_plan(plan) {
        int rest = static_cast<int>(blockIdx.x);
        head = plan.kvHeads.takeDigit(rest);
        m_split = plan.splits.takeDigit(rest);
        // The last rows see the most tokens, so they start first.
        rows.begin = (plan.rowBlocks.value() - 1 - plan.rowBlocks.takeDigit(rest)) * plan.rowsPerBlock;
        rows.end = min(plan.rows, rows.begin + plan.rowsPerBlock);
        m_sequence = rest;
    }

    __device__ int queryOf(int row) const {
        return m_sequence * m_plan.queriesPerSequence + m_plan.headsPerKvHead.quotient(row);
    }

    __device__ int queryHeadOf(int row) const {
        return head * m_plan.headsPerKvHead.value() + m_plan.headsPerKvHead.remainder(row);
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

    // This block's share of the steps that hold the tokens.
    template <unsigned StepTokens>
    __device__ Span ownSteps(Span tokens) const {
        if (tokens.end <= tokens.begin) return {};
        const int end = divideUp<unsigned>(tokens.end, StepTokens);
        const int share = m_plan.tokensPerSplit / StepTokens;
        const int first = tokens.begin / StepTokens + m_split * share;
        return {first, m_split + 1 == m_plan.splits.value() ? end : min(end, first + share)};
    }

    __device__ StoredRow storedRow(int position) const {
        const AttentionCall& call = m_plan.call;
        const int32_t* table = call.blockTables + static_cast<size_t>(m_sequence) * call.tableStride;
        const int inPage = m_plan.pageTokens.takeDigit(position);
        return call.cache.row(__ldg(table + position) * call.cache.layout.pageTokens + inPage, head);
    }

    // What turns a product of a query and the codes' values into a power of two.
    __device__ float scoreScale() const {
        return m_plan.call.scale * m_plan.call.cache.headScale(Keys, head) * log2OfE;
    }

    __device__ RowTarget targetOf(int row) const {
        return {queryOf(row), queryHeadOf(row), m_plan.call.cache.headScale(Values, head)};
    }

    __device__ void emit(const RowTarget& target, int channel, PartialRow partial) const {
        const AttentionCall& call = m_plan.call;
        for (float& sum : partial.sums.values) sum *= partial.weight == 0 ? 0 : target.headScale;
        if (m_plan.splits.value() == 1) return partial.finish(call, target.query, target.queryHead, channel);
        partial.save(m_plan.partialsOf(target.query, target.queryHead) + m_split * m_plan.partialFloats(),
                     call.cache.layout.headDim, channel);
    }

    // The whole block calls it, after its last emit.
    KV_INLINED void mergeSplitsIfLast() const {
        if (m_plan.arrivals == nullptr) return;
        const uint32_t others = m_plan.splits.value() - 1;
        uint32_t earlier = 0;
        __syncthreads();
        if (threadIdx.x == 0) {
            // The count returns to zero for the next launch.
            asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                         : "=r"(earlier)
                         : "l"(m_plan.arrivals + m_sequence * m_plan.kvHeads.value() + head), "r"(others)
                         : "memory");
        }
        if (__syncthreads_or(earlier == others) == 0) return;
        const int blocks = divideUp<unsigned>(m_plan.call.cache.layout.headDim, blockChannels);
#pragma unroll 1
        for (unsigned item = warpIndex(); item < rows.end * blocks; item += blockDim.x / warpLanes)
            m_plan.mergeSplits(queryOf(item / blocks), queryHeadOf(item / blocks), item % blocks);
    }

    int head;
    Span rows;

private:
    const AttentionPlan& m_plan;
    int m_sequence;
    int m_split;
};

}  // namespace kvscope::cuda
