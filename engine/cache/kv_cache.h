#pragma once

#include <deque>

#include "engine/cache/layer_step.h"

namespace kvscope {

using Sequence = PagedCache::Sequence;

// The next tokens of one sequence, one or more. Those before `promptEnd` belong to a prompt, which may take several
// steps; each later one is a call of its own. How the tokens are cut into steps changes no result beyond rounding.
struct Feed {
    Sequence sequence = 0;
    int tokens = 0;
    int promptEnd = 0;
    bool reusesPrompt = false;  // at the prompt's end, KvCache::storeAsPrefix and fetchAsPrefix follow
    // Block diffusion: a query sees to the end of its block, and each later block is a call. Steps and the prompt must
    // end where blocks do.
    int block = 1;
};

// A recurrent layer's state of one feed's sequence, in the back end's memory. It starts as zeros.
struct HeldState {
    float* values = nullptr;
    size_t floats = 0;
    int tokens = 0;    // of the feed
    int position = 0;  // of the first of them
};

// A model's KV cache in one format: its pools, scales and sequences. Whatever needs more pages than are free throws
// CacheFull and changes nothing.
class KvCache {
public:
    // `scales` is empty or has an entry for each layer, and must outlive the cache.
    KvCache(Backend& backend, CachePlan plan, Workspace& workspace, std::span<const GivenScales> scales);
    KvCache(const KvCache&) = delete;
    KvCache& operator=(const KvCache&) = delete;

    const CachePlan& plan() const { return m_plan; }
    const LayerStore& store(int layer) const { return m_layers[layer]; }

    Sequence open();
    // The copy shares every page until one of the two writes to it; an unpaged cache copies at once.
    Sequence fork(Sequence parent);
    // Gives a sequence for each index into `sequences`, which it replaces: one that no index names is released, and one
    // that several name is forked.
    std::vector<Sequence> reorder(std::span<const Sequence> sequences, std::span<const int> parents);
    void release(Sequence sequence);
    // A recurrent state cannot be wound back.
    bool canTrim() const { return m_states.pageBytes() == 0; }
    // Keeps the first tokens.
    void trim(Sequence sequence, int length);
    // Releases all sequences, and forgets the scales and centres that came from their tokens.
    void reset() { reset(m_given); }
    void reset(std::span<const GivenScales> scales);
    // A format with Moment::PrefixStore quantizes a prefix that it keeps, and dequantizes one that it reuses. Others do
    // nothing.
    void storeAsPrefix(Sequence sequence, CacheObserver& observer);
    void fetchAsPrefix(Sequence sequence, CacheObserver& observer);

    int length(Sequence sequence) const { return m_sequences.at(sequence).length; }
    const CodedSides& coded(int layer, Sequence sequence) const { return m_sequences.at(sequence).layers[layer]; }
    // The most that any layer holds as codes.
    int codedTokens(Sequence sequence) const;
    // The same, with those that were codes once.
    int quantizedTokens(Sequence sequence) const;
    // Of the pages that these sequences hold, each counted once.
    size_t bytesHeldBy(std::span<const Sequence> sequences) const;
    PoolUse use() const;
    // The most of plan().bytes() that were ever in use at once.
    size_t peakBytes() const { return m_peakBytes; }

    void requireRoomFor(std::span<const Feed> feeds) const { planStep(feeds); }
    // A step is beginStep, with at most one feed a sequence, then runLayer for every layer that attends, in
    // order, then endStep. A layer that reads an earlier one's cache gives no K and V.
    // The rows of drafts follow those of the feeds. Beside a feed, which is then the only one, drafts are of blocks
    // that it brings. Without feeds, each is of its sequence's next block.
    void beginStep(std::span<const Feed> feeds, std::span<const Draft> drafts = {});
    void runLayer(int layer, const LayerStep& step, CacheObserver& observer);
    // In place of runLayer, for a recurrent layer: one for each feed, to be updated where it lies.
    std::vector<HeldState> states(int layer) const;
    void endStep();

    // Attention over the sequences as they stand, for the same number of last tokens of each. A query sees to the end
    // of its block of `block` queries: 1 is causal, and more is block diffusion. It changes nothing.
    void attend(int layer, std::span<const Sequence> sequences, Rows queries, Rows output, int block,
                CacheObserver& observer);
    // K or V from a position on, as attention would now read them, in the model's own channels. `out` is dense F32.
    void readBack(int layer, Sequence sequence, Side side, int firstPosition, Rows out);
    // Reads as many of the layer's bytes as that attention had to.
    void readThrough(int layer, const KernelCost& attention) const;

    void shuffleFreePages(uint32_t seed);

private:
    struct State {
        int length = 0;
        int callBegin = 0;  // of the call under way; between calls, the length
        std::vector<CodedSides> layers;
    };

    struct Stepping {
        Sequence sequence = 0;
        Range tokens;
        std::vector<Piece> pieces;
        int block = 1;
    };

    struct Step {
        std::vector<Stepping> feeds;
        std::vector<PagedCache::Claim> codes;
        std::vector<PagedCache::Claim> raw;
        std::vector<PagedCache::Claim> states;
    };

    Step planStep(std::span<const Feed> feeds) const;
    int sourceOf(int layer) const;
    void runDraftsAlone(int layer, const LayerStep& step, CacheObserver& observer);
    float* stateOf(int layer, Sequence sequence) const;
    void clearStates(const Stepping& feed);
    Held heldIn(int layer, Sequence sequence) { return {sequence, &m_sequences.at(sequence).layers[layer]}; }
    PagedCache::Claim codesWrittenBy(Sequence sequence, std::span<const Piece> pieces) const;
    void claim(PagedCache& pool, std::span<const PagedCache::Claim> claims);
    std::vector<std::pair<int, Side>> prefixSides() const;
    void dropSpentPages(Sequence sequence);

    Backend& m_backend;
    CachePlan m_plan;
    std::span<const GivenScales> m_given;
    PagedCache m_codes;
    PagedCache m_raw;
    PagedCache m_states;  // a sequence's one page holds all of its states
    std::deque<LayerStore> m_layers;
    std::map<Sequence, State> m_sequences;
    std::vector<Stepping> m_step;
    std::vector<Draft> m_drafts;
    std::map<int, Rereading> m_rereadings;  // of the step's shared layers
    size_t m_peakBytes = 0;
};

}  // namespace kvscope
