#pragma once

#include <concepts>
#include <tuple>

#include "engine/records/records.h"

// The fields of each structure, in the order in which a stream holds them. Stored runs depend on these lists and on the
// fields' types: only ever append, and give a new field a default that is right for older runs.
namespace kvscope {

template <typename T, typename Structure>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Structure>;

auto fieldsOf(MaybeConst<LayerInfo> auto& x) {
    return std::tie(x.queryHeads, x.kvHeads, x.headDim, x.window);
}

auto fieldsOf(MaybeConst<SideInfo> auto& x) {
    return std::tie(x.codeBits, x.scaled, x.skipped);
}

auto fieldsOf(MaybeConst<LaneInfo> auto& x) {
    return std::tie(x.name, x.sides, x.bitsPerValue, x.layers, x.about, x.flag, x.pageTokens, x.unpaged,
                    x.residualTokens);
}

auto fieldsOf(MaybeConst<RunStart> auto& x) {
    return std::tie(x.version, x.model, x.family, x.text, x.layers, x.lanes, x.ctx, x.windows, x.pageTokens,
                    x.positionsPerBin, x.attentionSamples, x.device, x.compute, x.timer, x.notes);
}

auto fieldsOf(MaybeConst<Progress> auto& x) {
    return std::tie(x.activity, x.fraction, x.secondsLeft);
}

auto fieldsOf(MaybeConst<Histogram> auto& x) {
    return std::tie(x.firstBin, x.counts);
}

auto fieldsOf(MaybeConst<ValueStats> auto& x) {
    return std::tie(x.magnitudes, x.channelPeaks, x.tokenPeaks);
}

auto fieldsOf(MaybeConst<LayerValues> auto& x) {
    return std::tie(x.layer, x.heads);
}

auto fieldsOf(MaybeConst<ErrorSums> auto& x) {
    return std::tie(x.signal, x.noise);
}

auto fieldsOf(MaybeConst<SideStats> auto& x) {
    return std::tie(x.values, x.saturated, x.flushed, x.nonFinite, x.codesUsed, x.scales, x.scalesByPosition, x.error);
}

auto fieldsOf(MaybeConst<HeadStats> auto& x) {
    return std::tie(x.sides, x.attentionError);
}

auto fieldsOf(MaybeConst<LayerStats> auto& x) {
    return std::tie(x.lane, x.layer, x.heads);
}

auto fieldsOf(MaybeConst<LaneScores> auto& x) {
    return std::tie(x.kl, x.targetLogProbability, x.agrees, x.candidates, x.candidateLogProbabilities);
}

auto fieldsOf(MaybeConst<Scores> auto& x) {
    return std::tie(x.window, x.firstPosition, x.lanes);
}

auto fieldsOf(MaybeConst<WindowTokens> auto& x) {
    return std::tie(x.window, x.tokens);
}

auto fieldsOf(MaybeConst<MemoryUse> auto& x) {
    return std::tie(x.lane, x.tokens, x.codeBytes, x.scaleBytes, x.paddingBytes, x.unfilledBytes, x.freeBytes,
                    x.bytesPerToken, x.residualBytes);
}

auto fieldsOf(MaybeConst<KernelTime> auto& x) {
    return std::tie(x.lane, x.window, x.kernel, x.calls, x.nanoseconds, x.bytes, x.operations, x.ceilingNanoseconds);
}

auto fieldsOf(MaybeConst<NoiseFloor> auto& x) {
    return std::tie(x.kl, x.positions);
}

auto fieldsOf(MaybeConst<RunEnd> auto& x) {
    return std::tie(x.outcome, x.message, x.seconds);
}

}  // namespace kvscope
