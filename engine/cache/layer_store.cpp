#include "engine/cache/layer_store.h"

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

using Use = Workspace::Use;

double rowBytes(const Rows& rows) {
    return static_cast<double>(rows.count) * rows.width * bytesOf(rows.type);
}

}  // namespace

TokenRows oneSide(Side side, Rows rows, const int32_t* slots) {
    TokenRows tokens{{}, slots};
    tokens.sides[side] = rows;
    return tokens;
}

LayerStore::LayerStore(Backend& backend, Workspace& workspace, const CacheLayer& layer, Scalar modelType,
                       const PagedCache& codes, int index, const PagedCache& raw, float* scaleRoom)
    : m_backend(backend),
      m_workspace(workspace),
      m_layer(layer),
      m_modelType(modelType),
      m_codePool(codes),
      m_rawPool(raw),
      m_scales(backend, workspace, layer, scaleRoom),
      m_codes(codes.layer(index)),
      m_raw(layer.rawIndex >= 0 ? raw.layer(layer.rawIndex) : CacheView{}),
      m_codeMemory(codes.memoryOf(index)),
      m_sinkLogits(backend, layer.shape.hasSinks ? layer.shape.queryHeads : 0) {
    m_codes.headScales = m_scales.ofSides();
}

void LayerStore::resetScales(const GivenScales& given) {
    m_hasSinkLogits = m_layer.shape.hasSinks && !given.sinkLogits.empty();
    if (m_hasSinkLogits) m_sinkLogits.upload(given.sinkLogits);
    if (!m_layer.shape.ownsCache()) return;
    m_scales.reset(given);
    for (const Side side : {Keys, Values}) {
        m_codes.layout.sides[side].quantizer.overflows =
            m_layer.codes.sides[side].quantizer.overflows && !m_scales.clamps(side);
    }
}

double LayerStore::bytesPerToken(Side side, bool raw) const {
    if (!stores(side)) return 0;
    const PageLayout& layout = view(raw).layout;
    return static_cast<double>(layout.sides[side].endAt - layout.sides[side].codesAt) * layout.heads /
           layout.tileTokens();
}

std::vector<std::span<std::byte>> LayerStore::memory() const {
    std::vector parts{m_codeMemory};
    if (m_layer.rawIndex >= 0) parts.push_back(m_rawPool.memoryOf(m_layer.rawIndex));
    if (const std::span<float> scales = m_scales.roomOfSides(); !scales.empty())
        parts.push_back(std::as_writable_bytes(scales));
    return parts;
}

bool LayerStore::turns(Side side) const {
    return m_layer.format.sides[side].hadamard.size > 1 || m_layer.format.sides[side].centred;
}

// Q needs no centre: that moves all of a query's scores alike, which only a sink would notice.
void LayerStore::turn(Side side, Turn how, Rows in, Rows out) const {
    const Hadamard& hadamard = m_layer.format.sides[side].hadamard;
    const auto size = static_cast<float>(hadamard.size);
    const float unnormalized = how == Turn::In ? 1 : 1 / size;
    Rotation rotation{.size = hadamard.size, .factor = hadamard.normalized ? 1 / std::sqrt(size) : unnormalized};
    if (hadamard.size > 1) std::ranges::copy(hadamard.negated, rotation.negated);
    m_backend.turn(
        {.in = in,
         .out = out,
         .headDim = m_layer.shape.headDim,
         .rotation = rotation,
         .inverse = how == Turn::Back,
         .centre = m_layer.format.sides[side].centred && how != Turn::Alongside ? m_scales.centre() : nullptr,
         .roundedTo = how == Turn::In && hadamard.roundsToModel ? m_modelType : Scalar::F32});
}

void LayerStore::storeAll(bool raw, TokenRows rows, std::span<const PagedCache::Claim> claims,
                          CacheObserver& observer) const {
    if (!stores(Values)) rows.sides[Values] = {};
    std::vector<int32_t> slots;
    for (const PagedCache::Claim& claim : claims) pool(raw).appendSlots(claim.sequence, claim.tokens, slots);
    rows.slots = m_workspace.list(raw ? Workspace::List::RawSlots : Workspace::List::Slots, std::move(slots));
    KernelCost cost;
    for (const Side side : {Keys, Values}) {
        cost.bytes += rowBytes(rows.sides[side]) + rows.sides[side].count * bytesPerToken(side, raw);
    }
    observer.begin(Phase::Store);
    m_backend.store(view(raw), rows);
    observer.end(Phase::Store, cost);
    if (!raw) observer.stored(m_codes, rows, claims.front().tokens.begin);
}

void LayerStore::apply(const std::array<Write, sideCount>& writes, const Held& held, const FreshTokens& fresh,
                       CacheObserver& observer) const {
    const auto isFresh = [&](Side side) {
        const SideFormat& format = m_layer.format.sides[side];
        const Write& write = writes[side];
        return write.tokens.begin >= std::max(fresh.tokens.begin, write.codedBefore) && fresh.tokens.size() > 0 &&
               format.grouping == Grouping::Channels && format.quantizer.rule != ScaleRule::RefittedZero;
    };
    const bool together = writes[Keys] == writes[Values] && isFresh(Keys) && isFresh(Values);
    for (const Side side : {Keys, Values}) {
        const Range tokens = writes[side].tokens;
        if (tokens.size() == 0) continue;
        const auto rowsOf = [&](Side each) {
            return fresh.rows.sides[each].slice(tokens.begin - fresh.tokens.begin, tokens.size());
        };
        const std::array claim{PagedCache::Claim{held.sequence, tokens}};
        if (!isFresh(side)) {
            if (stores(side)) quantizeHeld(side, writes[side], held, observer);
        } else if (!together) {
            storeAll(false, oneSide(side, rowsOf(side), nullptr), claim, observer);
        } else if (side == Keys) {
            storeAll(false, {{rowsOf(Keys), rowsOf(Values)}}, claim, observer);
        }
        Coded& coded = (*held.coded)[side];
        coded.tokens = coded.extent = tokens.end;
    }
    for (const Side side : {Keys, Values}) {
        if (writes[side].restores) restore(side, held, observer);
    }
}

void LayerStore::quantizeHeld(Side side, const Write& write, const Held& held, CacheObserver& observer) const {
    const Range tokens = write.tokens;
    const int redone = write.codedBefore - tokens.begin;
    const int width = m_layer.shape.kvHeads * m_layer.shape.headDim;
    observer.begin(Phase::Store);
    // A trim may have left more tokens under the old scales than are written now.
    const int room = std::max(tokens.size(), redone > 0 ? (*held.coded)[side].extent : 0);
    Rows rows = m_workspace.rows(Use::Floats, Scalar::F32, room, width).slice(0, tokens.size());
    if (redone > 0) fetch(side, false, held, {tokens.begin, write.codedBefore});
    fetchInto(side, true, held, {write.codedBefore, tokens.end}, rows.slice(redone, tokens.size() - redone));
    if (m_layer.format.sides[side].grouping != Grouping::Channels) {
        const Rows original = std::exchange(rows, m_workspace.rows(Use::Regrouped, Scalar::F32, rows.count, width));
        m_backend.regroup(regrouping(side, rows.count), original, rows, false);
    }
    CacheView view = m_codes;
    if (Quantizer& quantizer = view.layout.sides[side].quantizer; quantizer.rule == ScaleRule::RefittedZero) {
        std::array<double, mostRefitRounds> errors{};
        auto* onDevice = reinterpret_cast<double*>(m_workspace.bytes(Use::Measures, sizeof errors));
        m_backend.measureRefit(quantizer, rows, onDevice);
        m_backend.download(errors.data(), onDevice, sizeof errors);
        quantizer.refitRounds = refitRoundsFor(errors.data());
    }
    const int32_t* slots = slotsOf(false, held.sequence, tokens);
    m_backend.store(view, oneSide(side, rows, slots));
    observer.end(Phase::Store, {.bytes = (tokens.size() + redone) * bytesPerToken(side, false) +
                                         (tokens.size() - redone) * bytesPerToken(side, true)});
    observer.stored(view, oneSide(side, rows.slice(redone, rows.count - redone), slots + redone), write.codedBefore);
}

Rows LayerStore::fetch(Side side, bool raw, const Held& held, Range tokens, Scalar type) const {
    const SideFormat& format = m_layer.format.sides[side];
    const Grouping grouping = raw ? Grouping::Channels : format.grouping;
    const int groupSize = m_layer.codes.sides[side].quantizer.groupSize;
    Range whole = tokens;
    if (grouping == Grouping::Tokens) whole = {tokens.begin / groupSize * groupSize, roundUp(tokens.end, groupSize)};
    if (grouping == Grouping::Strided) whole = {0, (*held.coded)[side].extent};
    const int width = m_layer.shape.kvHeads * m_layer.shape.headDim;
    const Rows rows =
        m_workspace.rows(Use::Floats, grouping == Grouping::Channels ? type : Scalar::F32, whole.size(), width);
    if (grouping == Grouping::Channels) {
        fetchInto(side, raw, held, whole, rows);
    } else {
        const Rows stored = m_workspace.rows(Use::Regrouped, Scalar::F32, whole.size(), width);
        fetchInto(side, false, held, whole, stored);
        m_backend.regroup(regrouping(side, whole.size()), rows, stored, true);
    }
    return rows.slice(tokens.begin - whole.begin, tokens.size());
}

void LayerStore::fetchAsRead(Side side, const Held& held, int firstPosition, Rows out) const {
    const int sinks = m_layer.format.sinks;
    const int coded = std::max(sinks, (*held.coded)[side].tokens);
    const int end = firstPosition + out.count;
    for (const auto& [raw, all] : {std::pair(true, Range{0, sinks}), {false, {sinks, coded}}, {true, {coded, end}}}) {
        const Range tokens{std::max(all.begin, firstPosition), std::min(all.end, end)};
        if (tokens.size() == 0) continue;
        const Rows part = out.slice(tokens.begin - firstPosition, tokens.size());
        if (raw || m_layer.format.sides[side].grouping == Grouping::Channels) {
            fetchInto(side, raw, held, tokens, part);
        } else {
            m_backend.copy(part.data, fetch(side, false, held, tokens).data, static_cast<size_t>(rowBytes(part)));
        }
    }
}

void LayerStore::uncode(Side side, const Held& held, Range tokens) const {
    if (tokens.size() == 0 || !stores(side)) return;
    const Rows rows = fetch(side, false, held, tokens);
    m_backend.store(m_raw, oneSide(side, rows, slotsOf(true, held.sequence, tokens)));
}

void LayerStore::restore(Side side, const Held& held, CacheObserver& observer) const {
    Coded& coded = (*held.coded)[side];
    const Range tokens{m_layer.format.sinks, coded.tokens};
    if (tokens.size() > 0 && stores(side)) {
        observer.begin(Phase::Store);
        uncode(side, held, tokens);
        observer.end(Phase::Store, {.bytes = tokens.size() * (bytesPerToken(side, false) + bytesPerToken(side, true))});
    }
    coded = {.restored = std::max(coded.restored, coded.tokens)};
}

void LayerStore::fetchInto(Side side, bool raw, const Held& held, Range tokens, Rows out) const {
    if (tokens.size() > 0) m_backend.gather(view(raw), oneSide(side, out, slotsOf(raw, held.sequence, tokens)));
}

const int32_t* LayerStore::slotsOf(bool raw, PagedCache::Sequence sequence, Range tokens) const {
    std::vector<int32_t> slots;
    pool(raw).appendSlots(sequence, tokens, slots);
    return m_workspace.list(raw ? Workspace::List::RawSlots : Workspace::List::Slots, std::move(slots));
}

Regrouping LayerStore::regrouping(Side side, int tokens) const {
    return {m_layer.format.sides[side].grouping, m_layer.codes.sides[side].quantizer.groupSize, tokens,
            m_layer.shape.kvHeads, m_layer.shape.headDim};
}

}  // namespace kvscope
