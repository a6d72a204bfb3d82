#pragma once

#include <map>
#include <span>
#include <vector>

#include "kernels/backend.h"

namespace kvscope {

// What a pool's bytes hold. The five parts add up to its allocation.
struct PoolUse {
    int64_t tokens = 0;  // a token that sequences share counts once
    int64_t codeBytes = 0;
    int64_t scaleBytes = 0;
    int64_t paddingBytes = 0;
    int64_t unfilledBytes = 0;
    int64_t freeBytes = 0;
};

// One page across all layers.
size_t pageBytesOf(std::span<const PageLayout> layers);

// One pool of pages, [layer][page], and the sequences that hold them. A block table serves all layers.
class PagedCache {
public:
    using Sequence = int;

    PagedCache(Backend& backend, std::vector<PageLayout> layers, int pages);

    const CacheView& layer(int index) const { return m_layers[index]; }
    int pageTokens() const { return m_layers.front().layout.pageTokens; }
    size_t pageBytes() const { return m_pageBytes; }

    Sequence open();
    // The copy shares every page until one of the two writes to it.
    Sequence fork(Sequence parent);
    void release(Sequence sequence);

    // Makes room for more tokens and returns their slots. If the pool is full it throws and changes nothing.
    std::vector<int32_t> append(Sequence sequence, int tokens);

    int length(Sequence sequence) const { return m_sequences.at(sequence).length; }
    std::span<const int32_t> blockTable(Sequence sequence) const { return m_sequences.at(sequence).pages; }

    // Hands out pages in a scattered order from now on, as a pool does after long use.
    void shuffleFreePages(uint32_t seed);

    PoolUse use() const;

private:
    struct Holding {
        std::vector<int32_t> pages;
        int length = 0;
    };

    int32_t takePage();
    void unshareLastPage(Holding& holding);

    Backend& m_backend;
    size_t m_pageBytes;
    Buffer m_pool;
    std::vector<CacheView> m_layers;
    std::vector<int> m_references;     // by page
    std::vector<int32_t> m_freePages;  // the last one goes first
    std::map<Sequence, Holding> m_sequences;
    Sequence m_nextSequence = 0;
};

}  // namespace kvscope
