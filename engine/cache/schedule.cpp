#include "engine/cache/schedule.h"

#include <algorithm>

namespace kvscope {
namespace {

bool readsOwnCodes(const LayerFormat& format, const Timing& timing, const Piece& piece, int coded) {
    if (timing.moment != Moment::OnWrite || (timing.tokens > 0 && coded == 0)) return false;
    switch (format.rawCalls) {
    case RawCalls::None:
        return true;
    case RawCalls::First:
        return piece.callBegin > 0;
    case RawCalls::Prompts:
        return !piece.isPrompt;
    default:
        return false;
    }
}

Write writeOf(const LayerFormat& format, Side side, const Piece& piece, int coded) {
    const Timing& timing = format.sides[side].timing;
    const int end = piece.tokens.end;
    const auto appendsTo = [&](int target) { return Write{{coded, std::max(coded, target)}, coded}; };
    const Write nothing = appendsTo(coded);
    const Write redo{{0, end}, coded};
    if (readsOwnCodes(format, timing, piece, coded)) return appendsTo(end);
    if (!piece.endsCall) return nothing;
    switch (timing.moment) {
    case Moment::OnWrite:
        return coded > 0 || end >= timing.tokens ? appendsTo(end) : nothing;
    case Moment::Blocks:
        return appendsTo(end / timing.tokens * timing.tokens);
    case Moment::Sliding:
        return appendsTo(end - timing.tokens);
    case Moment::Redo:
        return piece.tokens.size() > 0 && (piece.callBegin == 0 || end - coded >= timing.tokens) ? redo : nothing;
    default:
        break;
    }
    Write write = piece.storesPrefix && end >= timing.tokens && end > coded ? redo : nothing;
    write.restores = piece.fetchesPrefix && write.tokens.end > 0;
    return write;
}

int codedAfter(const Write& write) {
    return write.restores ? 0 : std::max(write.codedBefore, write.tokens.end);
}

bool rewrites(const Write& write) {
    return write.restores || (write.tokens.size() > 0 && write.tokens.begin < write.codedBefore);
}

void extend(Write& write, const Write& later) {
    if (later.tokens.size() == 0) return;
    if (write.tokens.size() == 0) write = later;
    write.tokens.end = later.tokens.end;
}

}  // namespace

std::vector<Piece> cutIntoCalls(Range tokens, int callBegin, int promptEnd, bool reusesPrompt, int promptChunk,
                                int block) {
    std::vector<Piece> pieces;
    for (int position = tokens.begin; position < tokens.end; position = pieces.back().tokens.end) {
        const bool isPrompt = position < promptEnd;
        const int promptCallEnd =
            promptChunk > 0 ? std::min(promptEnd, callBegin + roundUp(promptChunk, block)) : promptEnd;
        const int callEnd = isPrompt ? promptCallEnd : roundUp(position + 1, block);
        const int end = std::min(callEnd, tokens.end);
        const bool reuses = reusesPrompt && end == promptEnd;
        pieces.push_back({{position, end}, callBegin, isPrompt, end == callEnd, reuses, reuses});
        callBegin = end;
    }
    return pieces;
}

Schedule scheduleLayer(const LayerFormat& format, std::span<const Piece> pieces, const CodedSides& coded,
                       const ScaleWatch& watch, bool keepsStarts) {
    Schedule schedule;
    const auto openEpoch = [&](int position) { schedule.epochs.push_back({{}, {}, {position, position}}); };
    openEpoch(pieces.front().tokens.begin);
    std::array tokens{coded[Keys].tokens, coded[Values].tokens};
    for (const Piece& piece : pieces) {
        if (keepsStarts) schedule.starts.push_back({piece.tokens.begin, schedule.epochs.size() - 1, tokens});
        if (std::vector<float> scales = watch ? watch(piece) : std::vector<float>(); !scales.empty()) {
            if (keepsStarts || schedule.epochs.back().queries.size() > 0) openEpoch(piece.tokens.begin);
            schedule.epochs.back().headScales = std::move(scales);
        }
        std::array<int, sideCount> firstRaw{};
        std::array<Write, sideCount> writes;
        for (const Side side : {Keys, Values}) {
            const bool ownCodes = readsOwnCodes(format, format.sides[side].timing, piece, tokens[side]);
            firstRaw[side] = ownCodes ? piece.tokens.end : tokens[side];
            writes[side] = writeOf(format, side, piece, tokens[side]);
            tokens[side] = codedAfter(writes[side]);
            if (!rewrites(writes[side])) extend(schedule.epochs.back().writes[side], writes[side]);
        }
        schedule.firstRaw.insert(schedule.firstRaw.end(), piece.tokens.size(), firstRaw);
        schedule.epochs.back().queries.end = piece.tokens.end;

        if (std::ranges::none_of(writes, rewrites)) continue;
        openEpoch(piece.tokens.end);
        for (const Side side : {Keys, Values}) {
            if (rewrites(writes[side])) schedule.epochs.back().writes[side] = writes[side];
        }
    }
    return schedule;
}

bool readsQuantized(std::span<const Piece> pieces, const LayerFormat& format, Side side, int window) {
    int coded = 0;
    int quantized = 0;
    for (const Piece& piece : pieces) {
        const bool ownCodes = readsOwnCodes(format, format.sides[side].timing, piece, coded);
        const int firstSeen = std::max(format.sinks, window > 0 ? piece.tokens.begin + 1 - window : 0);
        if (firstSeen < (ownCodes ? piece.tokens.end : quantized)) return true;
        const Write write = writeOf(format, side, piece, coded);
        quantized = std::max(quantized, write.tokens.end);
        coded = codedAfter(write);
    }
    return false;
}

Range writtenBy(std::span<const Piece> pieces, const LayerFormat& format, Side side, int coded) {
    Range written{coded, coded};
    for (const Piece& piece : pieces) {
        const Range tokens = writeOf(format, side, piece, written.end).tokens;
        written = {std::min(written.begin, tokens.begin), tokens.end};
    }
    return written;
}

}  // namespace kvscope
