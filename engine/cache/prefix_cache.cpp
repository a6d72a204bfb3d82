#include "engine/cache/prefix_cache.h"

#include <algorithm>

namespace kvscope {
namespace {

// A start token, which all prompts have, is no hit.
constexpr int shortestHit = 2;

}  // namespace

int commonPrefix(std::span<const int32_t> left, std::span<const int32_t> right) {
    return static_cast<int>(std::ranges::mismatch(left, right).in1 - left.begin());
}

PrefixCache::PrefixCache(KvCache& cache, size_t budgetBytes, int block)
    : m_cache(cache),
      m_budgetBytes(budgetBytes),
      m_shortest(std::max(shortestHit, cache.plan().shape.paging.shortestPrefix)),
      m_block(block) {}

Sequence PrefixCache::fetch(std::span<const int32_t> prompt) {
    const Sequence sequence = makingRoom([&] {
        const int length = touchLongest(prompt.first(prompt.size() - 1), m_shortest);
        if (length < m_shortest) return m_cache.open();
        return changedCopy(m_entries.front().sequence, [&](Sequence copy) {
            CacheObserver nobody;
            m_cache.trim(copy, length);
            m_cache.fetchAsPrefix(copy, nobody);
        });
    });
    ++m_counts.lookups;
    m_counts.hits += m_cache.length(sequence) > 0 ? 1 : 0;
    m_counts.askedTokens += std::ssize(prompt);
    m_counts.reusedTokens += m_cache.length(sequence);
    return sequence;
}

void PrefixCache::store(Sequence sequence, std::span<const int32_t> tokens) {
    const auto length = static_cast<int>(tokens.size());
    if (m_budgetBytes == 0 || length < m_shortest || touchLongest(tokens, length) == length) return;
    CacheObserver nobody;
    Sequence kept = 0;
    try {
        kept = makingRoom(
            [&] { return changedCopy(sequence, [&](Sequence copy) { m_cache.storeAsPrefix(copy, nobody); }); });
    } catch (const CacheFull&) {
        return;  // running sequences come first
    }
    if (m_cache.bytesHeldBy({&kept, 1}) > m_budgetBytes) return m_cache.release(kept);
    m_entries.remove_if([&](const Entry& entry) {
        const bool isExtended = commonPrefix(entry.tokens, tokens) == std::ssize(entry.tokens);
        if (isExtended) m_cache.release(entry.sequence);
        return isExtended;
    });
    m_entries.push_front({{tokens.begin(), tokens.end()}, kept});
    while (bytes() > m_budgetBytes) evictOldest();
}

void PrefixCache::reset() {
    m_entries.clear();
    m_cache.reset();
}

PrefixCounts PrefixCache::counts() const {
    PrefixCounts counts = m_counts;
    counts.entries = static_cast<int>(m_entries.size());
    counts.bytes = bytes();
    return counts;
}

int PrefixCache::touchLongest(std::span<const int32_t> tokens, int least) {
    const auto inCommon = [&](const Entry& entry) {
        const int length = commonPrefix(entry.tokens, tokens) / m_block * m_block;
        return m_cache.canTrim() || length == std::ssize(entry.tokens) ? length : 0;
    };
    const auto best = std::ranges::max_element(m_entries, {}, inCommon);
    const int length = best == m_entries.end() ? 0 : inCommon(*best);
    if (length >= least) m_entries.splice(m_entries.begin(), m_entries, best);
    return length;
}

Sequence PrefixCache::changedCopy(Sequence original, const std::function<void(Sequence)>& change) {
    const Sequence copy = m_cache.fork(original);
    try {
        change(copy);
    } catch (const CacheFull&) {
        m_cache.release(copy);
        throw;
    }
    return copy;
}

void PrefixCache::evictOldest() {
    m_cache.release(m_entries.back().sequence);
    m_entries.pop_back();
    ++m_counts.evictions;
}

size_t PrefixCache::bytes() const {
    std::vector<Sequence> sequences;
    std::ranges::transform(m_entries, std::back_inserter(sequences), &Entry::sequence);
    return m_cache.bytesHeldBy(sequences);
}

}  // namespace kvscope
