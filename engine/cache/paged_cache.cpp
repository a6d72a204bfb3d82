#include "engine/cache/paged_cache.h"

#include <algorithm>
#include <format>
#include <numeric>
#include <random>
#include <utility>

namespace kvscope {

size_t pageBytesOf(std::span<const PageLayout> layers) {
    size_t bytes = 0;
    for (const PageLayout& layout : layers) bytes += layout.pageBytes();
    return bytes;
}

PoolUse useOfTokens(std::span<const PageLayout> layers, int64_t tokens) {
    PoolUse use{.tokens = tokens};
    for (const PageLayout& layout : layers) {
        const int64_t rows = tokens * layout.heads;
        for (const SideLayout& side : std::span(layout.sides).first(layout.holdsOneSide() ? 1 : sideCount)) {
            use.codeBytes += rows * layout.headDim * bitsOf(side.quantizer.element) / 8;
            use.scaleBytes += rows * side.groups * scaleBytesPerGroup(side.quantizer);
        }
        use.paddingBytes += rows * layout.tileBytes / layout.tileTokens();
    }
    use.paddingBytes -= use.codeBytes + use.scaleBytes;
    return use;
}

PagedCache::PagedCache(Backend& backend, std::vector<PageLayout> layers, int pageTokens, int pages, size_t tailBytes)
    : m_backend(backend),
      m_layouts(std::move(layers)),
      m_pageTokens(pageTokens),
      m_pageBytes(pageBytesOf(m_layouts)),
      m_references(pages),
      m_freePages(pages) {
    if (m_pageBytes * pages + tailBytes > 0) m_pool = backend.allocate(m_pageBytes * pages + tailBytes);
    std::byte* next = m_pool.get();
    for (const PageLayout& layout : m_layouts) {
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
    for (const int32_t page : holding.pages) {
        if (page != noPage) ++m_references[page];
    }
    m_sequences[m_nextSequence] = holding;
    return m_nextSequence++;
}

void PagedCache::release(Sequence sequence) {
    trim(sequence, 0);
    m_sequences.erase(sequence);
}

void PagedCache::trim(Sequence sequence, int length) {
    Holding& holding = m_sequences.at(sequence);
    holding.length = std::min(holding.length, length);
    for (; std::ssize(holding.pages) > divideUp(holding.length, m_pageTokens); holding.pages.pop_back()) {
        letGo(holding.pages.back());
    }
}

void PagedCache::drop(Sequence sequence, Range tokens) {
    Holding& holding = m_sequences.at(sequence);
    const int end = tokens.end >= holding.length ? static_cast<int>(holding.pages.size()) : tokens.end / m_pageTokens;
    for (int index = end - 1; index >= divideUp(tokens.begin, m_pageTokens); --index) letGo(holding.pages[index]);
}

void PagedCache::requireFree(int64_t pages) const {
    if (pages <= std::ssize(m_freePages)) return;
    throw CacheFull(std::format("The cache is full. Pages: {} needed for the next tokens, {} free, {} in all.", pages,
                                m_freePages.size(), m_references.size()));
}

void PagedCache::requireRoomFor(std::span<const Claim> claims) const {
    std::map<int32_t, int> leavers;  // the last holder of a shared page need not copy it
    int64_t wanted = 0;
    for (const Claim& claim : claims) {
        const std::vector<int32_t>& pages = m_sequences.at(claim.sequence).pages;
        const Range touched = pagesOf(claim.tokens);
        for (int index = touched.begin; index < touched.end; ++index) {
            const int32_t page = index < std::ssize(pages) ? pages[index] : noPage;
            if (page == noPage || (m_references[page] > 1 && ++leavers[page] < m_references[page])) ++wanted;
        }
    }
    requireFree(wanted);
}

void PagedCache::claim(std::span<const Claim> claims) {
    requireRoomFor(claims);
    for (const Claim& claim : claims) {
        if (claim.tokens.size() == 0) continue;
        Holding& holding = m_sequences.at(claim.sequence);
        holding.length = std::max(holding.length, claim.tokens.end);
        holding.pages.resize(divideUp(holding.length, m_pageTokens), noPage);
        const Range touched = pagesOf(claim.tokens);
        for (int index = touched.begin; index < touched.end; ++index) makeOwn(holding.pages[index]);
    }
}

void PagedCache::appendSlots(Sequence sequence, Range tokens, std::vector<int32_t>& slots) const {
    const int32_t* table = blockTable(sequence).data();
    for (int position = tokens.begin; position < tokens.end;) {
        const int end = std::min(tokens.end, (position / m_pageTokens + 1) * m_pageTokens);
        for (int slot = slotOf(table, position, m_pageTokens); position < end; ++position) slots.push_back(slot++);
    }
}

void PagedCache::shuffleFreePages(uint32_t seed) {
    std::ranges::shuffle(m_freePages, std::mt19937(seed));
}

size_t PagedCache::bytesHeldBy(std::span<const Sequence> sequences) const {
    std::vector<bool> held(m_references.size());
    for (const Sequence sequence : sequences) {
        for (const int32_t page : blockTable(sequence)) {
            if (page != noPage) held[page] = true;
        }
    }
    return std::ranges::count(held, true) * m_pageBytes;
}

PoolUse PagedCache::use() const {
    std::vector<int> filled(m_references.size());
    for (const auto& [sequence, holding] : m_sequences) {
        int left = holding.length;
        for (const int32_t page : holding.pages) {
            if (page != noPage) filled[page] = std::max(filled[page], std::min(left, m_pageTokens));
            left -= m_pageTokens;
        }
    }
    PoolUse use = useOfTokens(m_layouts, std::accumulate(filled.begin(), filled.end(), int64_t{0}));
    const auto pageBytes = static_cast<int64_t>(m_pageBytes);
    use.freeBytes = static_cast<int64_t>(freeBytes());
    use.unfilledBytes =
        std::ssize(m_references) * pageBytes - use.freeBytes - use.codeBytes - use.scaleBytes - use.paddingBytes;
    return use;
}

Range PagedCache::pagesOf(Range tokens) const {
    return tokens.size() == 0 ? Range{} : Range{tokens.begin / m_pageTokens, divideUp(tokens.end, m_pageTokens)};
}

void PagedCache::letGo(int32_t& page) {
    if (page != noPage && --m_references[page] == 0) m_freePages.push_back(page);
    page = noPage;
}

void PagedCache::makeOwn(int32_t& page) {
    if (page != noPage && m_references[page] == 1) return;
    const int32_t shared = std::exchange(page, m_freePages.back());
    m_freePages.pop_back();
    m_references[page] = 1;
    if (shared == noPage) return;
    for (const CacheView& layer : m_layers) {
        const size_t bytes = layer.layout.pageBytes();
        if (bytes > 0) m_backend.copy(layer.pages + page * bytes, layer.pages + shared * bytes, bytes);
    }
    --m_references[shared];
}

}  // namespace kvscope
