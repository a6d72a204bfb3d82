#include "engine/cache/kv_cache.h"

#include <algorithm>
#include <climits>

#include "engine/cache/layer_attention.h"

namespace kvscope {

KvCache::KvCache(Backend& backend, CachePlan plan, Workspace& workspace, std::span<const GivenScales> scales)
    : m_backend(backend),
      m_plan(std::move(plan)),
      m_codes(backend, m_plan.shape.codeLayouts(), m_plan.shape.paging.pageTokens, m_plan.codePages,
              m_plan.shape.sharedScaleBytes()),
      m_raw(backend, m_plan.shape.rawLayouts(), rawPageTokens, m_plan.rawPages),
      m_states(backend, m_plan.shape.stateLayouts(), 1, m_plan.states) {
    auto* scaleRoom = reinterpret_cast<float*>(m_codes.tail());
    for (const CacheLayer& layer : m_plan.shape.layers) {
        m_layers.emplace_back(backend, workspace, layer, m_plan.shape.modelType, m_codes,
                              static_cast<int>(m_layers.size()), m_raw, scaleRoom);
        scaleRoom += layer.headScaleCount() + layer.centreCount();
    }
    reset(scales);
}

// The pools open, fork and release in step, so a sequence has one number.
Sequence KvCache::open() {
    m_raw.open();
    m_states.open();
    const Sequence sequence = m_codes.open();
    m_sequences[sequence].layers.resize(m_layers.size());
    return sequence;
}

Sequence KvCache::fork(Sequence parent) {
    const State& state = m_sequences.at(parent);
    m_raw.fork(parent);
    m_states.fork(parent);
    const Sequence child = m_codes.fork(parent);
    m_sequences[child] = state;
    if (!m_plan.shape.paging.unpaged) return child;
    try {
        claim(m_codes, std::array{PagedCache::Claim{child, {0, m_codes.length(child)}}});
    } catch (const CacheFull&) {
        release(child);
        throw;
    }
    return child;
}

std::vector<Sequence> KvCache::reorder(std::span<const Sequence> sequences, std::span<const int> parents) {
    std::vector<int> heirs(sequences.size());
    for (const int parent : parents) ++heirs.at(parent);
    int64_t copiedPages = 0;
    for (size_t index = 0; m_plan.shape.paging.unpaged && index < sequences.size(); ++index) {
        copiedPages += (heirs[index] - 1) * std::ssize(m_codes.blockTable(sequences[index]));
    }
    m_codes.requireFree(copiedPages);
    for (size_t index = 0; index < sequences.size(); ++index) {
        if (heirs[index] == 0) release(sequences[index]);
    }
    std::vector<Sequence> reordered;
    for (const int parent : parents)
        reordered.push_back(--heirs[parent] > 0 ? fork(sequences[parent]) : sequences[parent]);
    return reordered;
}

void KvCache::release(Sequence sequence) {
    m_codes.release(sequence);
    m_raw.release(sequence);
    m_states.release(sequence);
    m_sequences.erase(sequence);
}

void KvCache::trim(Sequence sequence, int length) {
    State& state = m_sequences.at(sequence);
    if (length >= state.length) return;
    if (!canTrim()) throw std::logic_error("A sequence with recurrent states cannot be trimmed.");
    // A group of tokens that the cut passes through becomes raw again.
    const auto keptCodes = [&](size_t layer, Side side) {
        const CacheLayer& each = m_plan.shape.layers[layer];
        const int unit =
            each.format.sides[side].grouping == Grouping::Tokens ? each.codes.sides[side].quantizer.groupSize : 1;
        return std::min(state.layers[layer][side].tokens, length / unit * unit);
    };
    const auto uncoded = [&](size_t layer, Side side) {
        return Range{std::max(keptCodes(layer, side), m_plan.shape.layers[layer].format.sinks),
                     std::min(state.layers[layer][side].tokens, length)};
    };
    PagedCache::Claim raw{sequence, {length, length}};
    for (size_t layer = 0; layer < m_layers.size(); ++layer) {
        for (const Side side : {Keys, Values}) {
            if (uncoded(layer, side).size() > 0)
                raw.tokens.begin = std::min(raw.tokens.begin, uncoded(layer, side).begin);
        }
    }
    claim(m_raw, {&raw, 1});

    for (size_t layer = 0; layer < m_layers.size(); ++layer) {
        for (const Side side : {Keys, Values}) {
            m_layers[layer].uncode(side, heldIn(static_cast<int>(layer), sequence), uncoded(layer, side));
            Coded& coded = state.layers[layer][side];
            coded.tokens = keptCodes(layer, side);
            const bool strided = m_plan.shape.layers[layer].format.sides[side].grouping == Grouping::Strided;
            if (!strided || coded.tokens == 0) coded.extent = coded.tokens;
            coded.restored = std::min(coded.restored, length);
        }
    }
    m_raw.trim(sequence, length);
    state.length = state.callBegin = length;
    dropSpentPages(sequence);
}

void KvCache::reset(std::span<const GivenScales> scales) {
    m_given = scales;
    m_rereadings.clear();
    m_step.clear();
    while (!m_sequences.empty()) release(m_sequences.rbegin()->first);
    for (size_t layer = 0; layer < m_layers.size(); ++layer) {
        m_layers[layer].resetScales(scales.empty() ? GivenScales{} : scales[layer]);
    }
}

void KvCache::storeAsPrefix(Sequence sequence, CacheObserver& observer) {
    const int end = length(sequence);
    const std::array pieces{Piece{.tokens = {end, end}, .callBegin = end, .storesPrefix = true}};
    claim(m_codes, std::array{codesWrittenBy(sequence, pieces)});
    for (int layer = 0; layer < std::ssize(m_layers); ++layer) {
        if (!m_plan.shape.layers[layer].shape.ownsCache()) continue;
        const Held held = heldIn(layer, sequence);
        for (const Epoch& epoch : scheduleLayer(m_plan.shape.layers[layer].format, pieces, *held.coded, {}).epochs) {
            m_layers[layer].apply(epoch.writes, held, {}, observer);
        }
    }
    dropSpentPages(sequence);
}

void KvCache::fetchAsPrefix(Sequence sequence, CacheObserver& observer) {
    const auto sides = prefixSides();
    PagedCache::Claim raw{sequence, {}};
    for (const auto& [layer, side] : sides)
        raw.tokens.end = std::max(raw.tokens.end, m_sequences.at(sequence).layers[layer][side].tokens);
    claim(m_raw, {&raw, 1});
    for (const auto& [layer, side] : sides) m_layers[layer].restore(side, heldIn(layer, sequence), observer);
    dropSpentPages(sequence);
}

int KvCache::codedTokens(Sequence sequence) const {
    int most = 0;
    for (const CodedSides& sides : m_sequences.at(sequence).layers)
        most = std::max({most, sides[Keys].tokens, sides[Values].tokens});
    return most;
}

int KvCache::quantizedTokens(Sequence sequence) const {
    int most = codedTokens(sequence);
    for (const CodedSides& sides : m_sequences.at(sequence).layers)
        most = std::max({most, sides[Keys].restored, sides[Values].restored});
    return most;
}

size_t KvCache::bytesHeldBy(std::span<const Sequence> sequences) const {
    return m_codes.bytesHeldBy(sequences) + m_raw.bytesHeldBy(sequences) + m_states.bytesHeldBy(sequences);
}

PoolUse KvCache::use() const {
    PoolUse use = m_codes.use();
    use.scaleBytes += static_cast<int64_t>(m_plan.shape.sharedScaleBytes());
    use.residualBytes = static_cast<int64_t>(m_raw.pageBytes() * m_plan.rawPages - m_raw.freeBytes());
    use.stateBytes = static_cast<int64_t>(m_states.pageBytes() * m_plan.states - m_states.freeBytes());
    use.freeBytes += static_cast<int64_t>(m_raw.freeBytes() + m_states.freeBytes());
    for (const auto& [sequence, state] : m_sequences) use.tokens += state.length - m_codes.length(sequence);
    return use;
}

KvCache::Step KvCache::planStep(std::span<const Feed> feeds) const {
    Step step;
    for (const Feed& feed : feeds) {
        const State& state = m_sequences.at(feed.sequence);
        const Range tokens{state.length, state.length + feed.tokens};
        step.feeds.push_back({feed.sequence, tokens,
                              cutIntoCalls(tokens, state.callBegin, feed.promptEnd, feed.reusesPrompt,
                                           m_plan.shape.paging.promptChunk, feed.block),
                              feed.block});
        step.codes.push_back(codesWrittenBy(feed.sequence, step.feeds.back().pieces));
        const bool restores =
            std::ranges::any_of(step.feeds.back().pieces, &Piece::fetchesPrefix) && !prefixSides().empty();
        if (m_raw.pageBytes() > 0) step.raw.push_back({feed.sequence, {restores ? 0 : tokens.begin, tokens.end}});
        if (m_states.pageBytes() > 0) step.states.push_back({feed.sequence, {0, 1}});
    }
    m_codes.requireRoomFor(step.codes);
    m_raw.requireRoomFor(step.raw);
    m_states.requireRoomFor(step.states);
    return step;
}

void KvCache::beginStep(std::span<const Feed> feeds, std::span<const Draft> drafts) {
    Step step = planStep(feeds);
    m_drafts.assign_range(drafts);
    claim(m_codes, step.codes);
    claim(m_raw, step.raw);
    claim(m_states, step.states);
    m_step = std::move(step.feeds);
    for (const Stepping& each : m_step) {
        m_sequences.at(each.sequence).length = each.tokens.end;
        if (each.tokens.begin == 0 && m_states.pageBytes() > 0) clearStates(each);
    }
}

void KvCache::clearStates(const Stepping& feed) {
    for (int layer = 0; layer < std::ssize(m_layers); ++layer) {
        const size_t bytes = m_plan.shape.layers[layer].shape.stateBytes();
        if (bytes == 0) continue;
        m_backend.copy(stateOf(layer, feed.sequence), m_layers[layer].workspace().bytes(Workspace::Use::Zeros, bytes),
                       bytes);
    }
}

float* KvCache::stateOf(int layer, Sequence sequence) const {
    return reinterpret_cast<float*>(m_states.layer(layer).row(m_states.blockTable(sequence).front(), 0).tile);
}

std::vector<HeldState> KvCache::states(int layer) const {
    const size_t floats = m_plan.shape.layers[layer].shape.delta.stateValues();
    std::vector<HeldState> held;
    for (const Stepping& each : m_step)
        held.push_back({stateOf(layer, each.sequence), floats, each.tokens.size(), each.tokens.begin});
    return held;
}

int KvCache::sourceOf(int layer) const {
    const int source = m_plan.shape.layers[layer].shape.kvSource;
    return source < 0 ? layer : source;
}

void KvCache::runDraftsAlone(int layer, const LayerStep& step, CacheObserver& observer) {
    std::vector<Held> sequences;
    std::vector<std::array<int, sideCount>> firstRaw;
    for (const Draft& draft : m_drafts) {
        const CodedSides& coded = *sequences.emplace_back(heldIn(layer, draft.sequence)).coded;
        firstRaw.push_back({coded[Keys].tokens, coded[Values].tokens});
    }
    if (!sequences.empty()) attendForDrafts(m_layers[layer], sequences, {m_drafts, step}, firstRaw, observer);
}

void KvCache::runLayer(int layer, const LayerStep& step, CacheObserver& observer) {
    if (m_step.empty()) return runDraftsAlone(layer, step, observer);
    if (sourceOf(layer) != layer) return m_rereadings.at(sourceOf(layer))(m_layers[layer], step, observer);
    std::vector<Fed> feeds;
    feeds.reserve(m_step.size());
    for (const Stepping& each : m_step)
        feeds.push_back({heldIn(layer, each.sequence), each.tokens, each.pieces, each.block});
    if (!m_drafts.empty()) {
        const int stored = m_step.front().tokens.size();
        runLayerStep(m_layers[layer], std::move(feeds), step.slice({0, stored}),
                     {m_drafts, step.slice({stored, step.queries.count})}, observer);
    } else if (Rereading again = runLayerStep(m_layers[layer], std::move(feeds), step, {}, observer)) {
        m_rereadings[layer] = std::move(again);
    }
}

void KvCache::endStep() {
    m_rereadings.clear();
    for (const Stepping& each : m_step) {
        const Piece& last = each.pieces.back();
        m_sequences.at(each.sequence).callBegin = last.endsCall ? last.tokens.end : last.callBegin;
        dropSpentPages(each.sequence);
    }
    m_step.clear();
}

void KvCache::attend(int layer, std::span<const Sequence> sequences, Rows queries, Rows output, int block,
                     CacheObserver& observer) {
    const int rows = queries.count / static_cast<int>(sequences.size());
    std::vector<Held> held;
    std::vector<Sight> sights;
    for (const Sequence sequence : sequences) {
        const CodedSides& coded = *held.emplace_back(heldIn(sourceOf(layer), sequence)).coded;
        const int first = length(sequence) - rows;
        for (int row = 0; row < rows; ++row) {
            sights.push_back({first + row,
                              first + std::min(rows, roundUp(row + 1, block)) - 1,
                              {coded[Keys].tokens, coded[Values].tokens}});
        }
    }
    attendLayer(m_layers[sourceOf(layer)],
                {held, sights, queries, output, rows > 1 ? queries.count : 0, &m_layers[layer]}, observer);
}

void KvCache::readBack(int layer, Sequence sequence, Side side, int firstPosition, Rows out) {
    const LayerStore& store = m_layers[layer];
    store.fetchAsRead(side, heldIn(layer, sequence), firstPosition, out);
    if (store.turns(side)) store.turn(side, LayerStore::Turn::Back, out, out);
}

void KvCache::readThrough(int layer, const KernelCost& attention) const {
    for (const bool raw : {false, true}) {
        const auto bytes = static_cast<size_t>(raw ? attention.rawBytes : attention.bytes - attention.rawBytes);
        if (bytes >= chunkBytes)
            m_backend.readThrough(m_layers[sourceOf(layer)].view(raw).pages, bytes / chunkBytes * chunkBytes);
    }
}

void KvCache::shuffleFreePages(uint32_t seed) {
    m_codes.shuffleFreePages(seed);
    m_raw.shuffleFreePages(seed);
}

PagedCache::Claim KvCache::codesWrittenBy(Sequence sequence, std::span<const Piece> pieces) const {
    Range all{INT_MAX, 0};
    const LayerFormat* last = nullptr;
    for (size_t layer = 0; layer < m_layers.size(); ++layer) {
        const CacheLayer& each = m_plan.shape.layers[layer];
        if (!each.shape.ownsCache() || (last != nullptr && each.format == *last)) continue;
        last = &each.format;
        for (const Side side : {Keys, Values}) {
            const Range written =
                writtenBy(pieces, each.format, side, m_sequences.at(sequence).layers[layer][side].tokens);
            if (written.size() > 0) all = {std::min(all.begin, written.begin), std::max(all.end, written.end)};
        }
    }
    return {sequence, all};
}

void KvCache::claim(PagedCache& pool, std::span<const PagedCache::Claim> claims) {
    pool.claim(claims);
    m_peakBytes =
        std::max(m_peakBytes, m_plan.bytes() - m_codes.freeBytes() - m_raw.freeBytes() - m_states.freeBytes());
}

std::vector<std::pair<int, Side>> KvCache::prefixSides() const {
    std::vector<std::pair<int, Side>> sides;
    for (int layer = 0; layer < std::ssize(m_layers); ++layer) {
        for (const Side side : {Keys, Values}) {
            if (m_plan.shape.layers[layer].format.sides[side].timing.moment == Moment::PrefixStore)
                sides.emplace_back(layer, side);
        }
    }
    return sides;
}

void KvCache::dropSpentPages(Sequence sequence) {
    int codesInUse = 0;
    for (const CodedSides& sides : m_sequences.at(sequence).layers)
        codesInUse = std::max({codesInUse, sides[Keys].extent, sides[Values].extent});
    m_codes.trim(sequence, codesInUse);

    Range spent{0, INT_MAX};
    for (size_t layer = 0; layer < m_layers.size(); ++layer) {
        const CacheLayer& each = m_plan.shape.layers[layer];
        if (each.rawIndex < 0) continue;
        spent.begin = std::max(spent.begin, each.format.sinks);
        for (const Coded& coded : m_sequences.at(sequence).layers[layer]) spent.end = std::min(spent.end, coded.tokens);
    }
    m_raw.drop(sequence, spent);
}

}  // namespace kvscope
