#pragma once

#include <map>
#include <span>
#include <stdexcept>
#include <vector>

#include "kernels/backend.h"

namespace kvscope {

class CacheFull : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

// Positions of a sequence, from `begin` up to but without `end`.
struct Range {
    int begin = 0;
    int end = 0;

    int size() const { return end > begin ? end - begin : 0; }
    bool operator==(const Range&) const = default;
};

// What a pool's bytes hold. The parts add up to its allocation.
struct PoolUse {
    int64_t tokens = 0;  // a token that sequences share counts once
    int64_t codeBytes = 0;
    int64_t scaleBytes = 0;
    int64_t paddingBytes = 0;
    int64_t unfilledBytes = 0;
    int64_t freeBytes = 0;      // of a KvCache, in all of its pools
    int64_t residualBytes = 0;  // of a KvCache: the pages of unquantized tokens that it holds beside that pool
    int64_t stateBytes = 0;     // of a KvCache: the recurrent states that its sequences hold
};

// One page across all layers.
size_t pageBytesOf(std::span<const PageLayout> layers);

// The parts of so many tokens in full pages.
PoolUse useOfTokens(std::span<const PageLayout> layers, int64_t tokens);

// One pool of pages, [layer][page], and the sequences that hold them. A block table serves all layers.
class PagedCache {
public:
    using Sequence = int;
    static constexpr int32_t noPage = -1;

    struct Claim {
        Sequence sequence = 0;
        Range tokens;
    };

    // The allocation ends with `tailBytes` for the owner's use.
    PagedCache(Backend& backend, std::vector<PageLayout> layers, int pageTokens, int pages, size_t tailBytes = 0);

    const CacheView& layer(int index) const { return m_layers[index]; }
    int pageTokens() const { return m_pageTokens; }
    size_t pageBytes() const { return m_pageBytes; }
    size_t freeBytes() const { return m_pageBytes * m_freePages.size(); }
    // By page, the sequences that hold it.
    std::span<const int> holders() const { return m_references; }
    std::span<std::byte> memoryOf(int layer) const {
        return {m_layers[layer].pages, m_layouts[layer].pageBytes() * m_references.size()};
    }
    std::byte* tail() const { return m_pool.get() + m_pageBytes * m_references.size(); }

    Sequence open();
    // The copy shares every page until one of the two claims it.
    Sequence fork(Sequence parent);
    void release(Sequence sequence);
    void trim(Sequence sequence, int length);
    // Gives back the pages that lie wholly in the range, which leaves noPage in the block table.
    void drop(Sequence sequence, Range tokens);

    // Both throw CacheFull: unless so many pages are free, and unless all the claims can be met.
    void requireFree(int64_t pages) const;
    void requireRoomFor(std::span<const Claim> claims) const;
    // Gives each sequence pages of its own for the tokens, with what they held, and lengthens it to their end. If the
    // pool is full it throws CacheFull and changes nothing.
    void claim(std::span<const Claim> claims);

    int length(Sequence sequence) const { return m_sequences.at(sequence).length; }
    std::span<const int32_t> blockTable(Sequence sequence) const { return m_sequences.at(sequence).pages; }
    void appendSlots(Sequence sequence, Range tokens, std::vector<int32_t>& slots) const;

    // Hands out pages in a scattered order from now on, as a pool does after long use.
    void shuffleFreePages(uint32_t seed);

    size_t bytesHeldBy(std::span<const Sequence> sequences) const;
    PoolUse use() const;

private:
    struct Holding {
        std::vector<int32_t> pages;
        int length = 0;
    };

    Range pagesOf(Range tokens) const;
    void letGo(int32_t& page);
    void makeOwn(int32_t& page);

    Backend& m_backend;
    std::vector<PageLayout> m_layouts;
    int m_pageTokens;
    size_t m_pageBytes;
    Buffer m_pool;
    std::vector<CacheView> m_layers;
    std::vector<int> m_references;     // by page
    std::vector<int32_t> m_freePages;  // the last one goes first
    std::map<Sequence, Holding> m_sequences;
    Sequence m_nextSequence = 0;
};

}  // namespace kvscope
