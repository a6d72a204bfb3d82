#pragma once

#include <list>

#include "engine/cache/kv_cache.h"

namespace kvscope {

struct PrefixCounts {
    int lookups = 0;
    int hits = 0;
    int64_t askedTokens = 0;
    int64_t reusedTokens = 0;
    int evictions = 0;
    int entries = 0;   // kept now
    size_t bytes = 0;  // of their pages, a shared one counted once
};

// How many first tokens the two have in common.
int commonPrefix(std::span<const int32_t> left, std::span<const int32_t> right);

// Keeps sequences of a KvCache under their tokens, so that a later prompt can start from one. The least recently used
// goes first, when they pass the budget or the pool is full.
class PrefixCache {
public:
    // Only whole blocks are reused, since a token of a diffusion model depends on all of its block.
    PrefixCache(KvCache& cache, size_t budgetBytes, int block = 1);

    // Opens a sequence with the longest start of the prompt that is kept, maybe none. The prompt's last token is always
    // left to run, since its logits are needed. With recurrent states, only the whole of an entry can be reused.
    Sequence fetch(std::span<const int32_t> prompt);
    // Keeps a copy of the sequence, whose tokens these are, if there is room. A format that quantizes prefixes does so
    // to the copy alone.
    void store(Sequence sequence, std::span<const int32_t> tokens);
    // Resets the KvCache too, which ends all its sequences.
    void reset();

    // Runs what may throw CacheFull, and evicts until it fits. It throws only once nothing is left to evict.
    auto makingRoom(const auto& work) {
        for (;; evictOldest()) {
            try {
                return work();
            } catch (const CacheFull&) {
                if (m_entries.empty()) throw;
            }
        }
    }

    PrefixCounts counts() const;

private:
    struct Entry {
        std::vector<int32_t> tokens;
        Sequence sequence = 0;
    };

    // The tokens that it has in common with the best entry, which becomes the newest if they are `least` or more.
    int touchLongest(std::span<const int32_t> tokens, int least);
    Sequence changedCopy(Sequence original, const std::function<void(Sequence)>& change);
    void evictOldest();
    size_t bytes() const;

    KvCache& m_cache;
    size_t m_budgetBytes;
    int m_shortest;
    int m_block;
    std::list<Entry> m_entries;  // the most recently used first
    PrefixCounts m_counts;
};

}  // namespace kvscope
