#include "engine/cache/paged_cache.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <stdexcept>

namespace kvscope {

size_t pageBytesOf(std::span<const PageLayout> layers) {
    size_t bytes = 0;
    for (const PageLayout& layout : layers) bytes += layout.pageBytes();
    return bytes;
}

PagedCache::PagedCache(Backend& backend, std::vector<PageLayout> layers, int pages)
    : m_backend(backend),
      m_pageBytes(pageBytesOf(layers)),
      m_pool(backend.allocate(m_pageBytes * pages)),
      m_references(pages),
      m_freePages(pages) {
    std::byte* next = m_pool.get();
    for (const PageLayout& layout : layers) {
        m_layers.push_back({next, layout});
        next += layout.pageBytes() * pages;
    }
    std::iota(m_freePages.rbegin(), m_freePages.rend(), 0);
}

PagedCache::Sequence PagedCache::open() {
    m_sequences[m_nextSequence] = {};
    return m_nextSequence++;
}

PagedCache::Sequence PagedCache::fork(Sequence parent) {
    const Holding& holding = m_sequences.at(parent);
    for (const int32_t page : holding.pages) ++m_references[page];
    m_sequences[m_nextSequence] = holding;
    return m_nextSequence++;
}

void PagedCache::release(Sequence sequence) {
    const std::vector<int32_t>& pages = m_sequences.at(sequence).pages;
    for (auto page = pages.rbegin(); page != pages.rend(); ++page) {
        if (--m_references[*page] == 0) m_freePages.push_back(*page);
    }
    m_sequences.erase(sequence);
}

std::vector<int32_t> PagedCache::append(Sequence sequence, int tokens) {
    Holding& holding = m_sequences.at(sequence);
    const bool writesToSharedPage =
        tokens > 0 && holding.length % pageTokens() != 0 && m_references[holding.pages.back()] > 1;
    const size_t pagesAfter = divideUp(holding.length + tokens, pageTokens());
    const size_t wanted = pagesAfter - holding.pages.size() + (writesToSharedPage ? 1 : 0);
    if (wanted > m_freePages.size()) {
        throw std::runtime_error(fmt::format("The cache is full: {} more tokens need {} pages, and {} of {} are free.",
                                             tokens, wanted, m_freePages.size(), m_references.size()));
    }
    if (writesToSharedPage) unshareLastPage(holding);
    while (holding.pages.size() < pagesAfter) holding.pages.push_back(takePage());

    std::vector<int32_t> slots(tokens);
    for (int32_t& slot : slots) slot = slotOf(holding.pages.data(), holding.length++, pageTokens());
    return slots;
}

void PagedCache::shuffleFreePages(uint32_t seed) {
    std::ranges::shuffle(m_freePages, std::mt19937(seed));
}

PoolUse PagedCache::use() const {
    std::vector<int> filled(m_references.size());
    for (const auto& [sequence, holding] : m_sequences) {
        int left = holding.length;
        for (const int32_t page : holding.pages) {
            filled[page] = std::max(filled[page], std::min(left, pageTokens()));
            left -= pageTokens();
        }
    }
    PoolUse use{.tokens = std::accumulate(filled.begin(), filled.end(), int64_t{0})};
    for (const CacheView& layer : m_layers) {
        const int64_t rows = use.tokens * layer.layout.heads;
        for (const SideLayout& side : layer.layout.sides) {
            use.codeBytes += rows * layer.layout.headDim * bitsOf(side.quantizer.element) / 8;
            use.scaleBytes += rows * side.groups * scaleBytesPerGroup(side.quantizer);
        }
    }
    const auto pageBytes = static_cast<int64_t>(m_pageBytes);
    const int64_t tokenBytes = use.tokens * pageBytes / pageTokens();
    use.paddingBytes = tokenBytes - use.codeBytes - use.scaleBytes;
    use.freeBytes = std::ssize(m_freePages) * pageBytes;
    use.unfilledBytes = std::ssize(m_references) * pageBytes - use.freeBytes - tokenBytes;
    return use;
}

int32_t PagedCache::takePage() {
    const int32_t page = m_freePages.back();
    m_freePages.pop_back();
    m_references[page] = 1;
    return page;
}

void PagedCache::unshareLastPage(Holding& holding) {
    const int32_t shared = holding.pages.back();
    const int32_t own = takePage();
    for (const CacheView& layer : m_layers) {
        const size_t bytes = layer.layout.pageBytes();
        m_backend.copy(layer.pages + own * bytes, layer.pages + shared * bytes, bytes);
    }
    --m_references[shared];
    holding.pages.back() = own;
}

}  // namespace kvscope
