#pragma once

#include "engine/cache/cache_plan.h"
#include "engine/cache/paged_cache.h"

namespace kvscope {

using Sequence = PagedCache::Sequence;

// The next tokens of one sequence. Those before `promptEnd` belong to a prompt, which may take several steps; each
// later one is a call of its own. How the tokens are cut into steps changes no result beyond rounding.
struct Feed {
    Sequence sequence = 0;
    int tokens = 0;
    int promptEnd = 0;
    bool storesPrompt = false;  // at the prompt's end, as KvCache::storeAsPrefix would
};

// One layer's part of a step. K and V have a row for each token of each feed, in order.
struct LayerStep {
    Rows sides[sideCount];
    Rows queries;  // rows of the same tokens, or as `positions` says; maybe none
    Rows output;
    // For a step of one feed: the position of each query, rising. Empty if the queries are the step's last tokens.
    std::span<const int32_t> positions;
};

// The scales that a checkpoint holds for one layer. Each is empty, or one value, or one for each KV head.
struct GivenScales {
    std::array<std::vector<float>, sideCount> sides;
    std::vector<float> queries;
    bool readByTgi = false;
};

struct KernelCost {
    double bytes = 0;  // the least that it must move; of attention, only those of the cache
    double operations = 0;
};

enum class Phase : uint8_t { Store, Attend };

// Lets a job time and inspect a cache's work.
class CacheObserver {
public:
    virtual ~CacheObserver() = default;

    // Around kernels that an engine would run. These never nest.
    virtual void begin(Phase /*phase*/) {}
    virtual void end(Phase /*phase*/, const KernelCost& /*cost*/) {}
    // Tokens have become codes for the first time. `originals` is what the quantizer was given.
    virtual void stored(const CacheView& /*cache*/, const TokenRows& /*originals*/, int /*firstPosition*/) {}
};

// Scratch memory, which the caches of a pass share.
class Workspace;

// A model's KV cache in one format: its pools, scales and sequences.
class KvCache {
public:
    // `scales` is empty or has an entry for each layer.
    KvCache(Backend& backend, CachePlan plan, Workspace& workspace, std::span<const GivenScales> scales);

    const CachePlan& plan() const;

    Sequence open();
    // The copy shares every page until one of the two writes to it; an unpaged cache copies at once.
    Sequence fork(Sequence parent);
    void release(Sequence sequence);
    // Keeps the first tokens.
    void trim(Sequence sequence, int length);
    // Releases all sequences, and forgets the scales and centres that came from their tokens.
    void reset();
    // What a format with Moment::PrefixStore does to a prefix that it keeps. Others do nothing.
    void storeAsPrefix(Sequence sequence, CacheObserver& observer);

    int length(Sequence sequence) const;
    // Of the pages that these sequences hold, each counted once.
    size_t bytesHeldBy(std::span<const Sequence> sequences) const;
    PoolUse use() const;

    // A step is beginStep, then runLayer for every layer. If the pools lack room, beginStep, fork, trim and
    // storeAsPrefix throw CacheFull and change nothing.
    void beginStep(std::span<const Feed> feeds);
    void runLayer(int layer, const LayerStep& step, CacheObserver& observer);
    void endStep();

    // Attention over the sequences as they stand, for the same number of last tokens of each. A query sees to the end
    // of its block of `block` tokens: 1 is causal, and more is block diffusion. It changes nothing.
    void attend(int layer, std::span<const Sequence> sequences, Rows queries, Rows output, int block,
                CacheObserver& observer);
    // K or V from a position on, as attention would now read them, in the model's own channels. `out` is dense F32.
    void readBack(int layer, Sequence sequence, Side side, int firstPosition, Rows out);

    void shuffleFreePages(uint32_t seed);
};

}  // namespace kvscope
