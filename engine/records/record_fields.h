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
    return std::tie(x.queryHeads, x.kvHeads, x.headDim, x.window, x.kvSource, x.isLatent);
}

auto fieldsOf(MaybeConst<SideInfo> auto& x) {
    return std::tie(x.codeBits, x.scaled, x.skipped, x.smallestLevel, x.largestLevel, x.followsValues, x.shifted,
                    x.rotated, x.perChannel, x.sharedScale);
}

auto fieldsOf(MaybeConst<LaneInfo> auto& x) {
    return std::tie(x.name, x.sides, x.bitsPerValue, x.layers, x.about, x.flag, x.pageTokens, x.unpaged,
                    x.residualTokens, x.sequenceBytes, x.mends, x.expands, x.tokenBytes, x.queryRanges, x.scaleGaps,
                    x.weights);
}

auto fieldsOf(MaybeConst<Shard> auto& x) {
    return std::tie(x.index, x.count);
}

auto fieldsOf(MaybeConst<RunStart> auto& x) {
    return std::tie(x.version, x.model, x.family, x.text, x.layers, x.lanes, x.ctx, x.windows, x.pageTokens,
                    x.positionsPerBin, x.attentionSamples, x.device, x.compute, x.timer, x.notes, x.origin,
                    x.trainedPositions, x.weightBytes, x.deviceBytes, x.recording, x.modelHash, x.dump,
                    x.standInQueries, x.shard, x.textOfAllShards);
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
    return std::tie(x.layer, x.heads, x.endWindow);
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
    return std::tie(x.lane, x.layer, x.heads, x.endWindow);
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
                    x.bytesPerToken, x.residualBytes, x.pages, x.stateBytes, x.expiredBytes);
}

auto fieldsOf(MaybeConst<KernelTime> auto& x) {
    return std::tie(x.lane, x.window, x.kernel, x.calls, x.nanoseconds, x.bytes, x.operations, x.ceilingNanoseconds);
}

auto fieldsOf(MaybeConst<NoiseFloor> auto& x) {
    return std::tie(x.kl, x.positions);
}

auto fieldsOf(MaybeConst<RunNote> auto& x) {
    return std::tie(x.text);
}

auto fieldsOf(MaybeConst<RunEnd> auto& x) {
    return std::tie(x.outcome, x.message, x.seconds);
}

auto fieldsOf(MaybeConst<RunOrigin> auto& x) {
    return std::tie(x.model, x.lanes, x.device, x.compute, x.threads, x.textPath, x.tokensPath, x.chunk, x.textHash);
}

auto fieldsOf(MaybeConst<TokenTexts> auto& x) {
    return std::tie(x.tokens, x.texts);
}

auto fieldsOf(MaybeConst<PageRun> auto& x) {
    return std::tie(x.state, x.pages);
}

auto fieldsOf(MaybeConst<PageMap> auto& x) {
    return std::tie(x.codes, x.residual, x.codePageBytes, x.residualPageBytes);
}

auto fieldsOf(MaybeConst<KernelSource> auto& x) {
    return std::tie(x.device, x.timer, x.compute, x.note);
}

auto fieldsOf(MaybeConst<WorkLabel> auto& x) {
    return std::tie(x.lane, x.layer, x.phase, x.batch, x.ctx);
}

auto fieldsOf(MaybeConst<TraceEvent> auto& x) {
    return std::tie(x.kernel, x.label, x.startNanoseconds, x.nanoseconds);
}

auto fieldsOf(MaybeConst<KernelTimeline> auto& x) {
    return std::tie(x.window, x.firstPosition, x.tokens, x.events, x.omittedEvents);
}

auto fieldsOf(MaybeConst<SweepPoint> auto& x) {
    return std::tie(x.lane, x.batch, x.ctx, x.microseconds, x.bytes, x.ceilingMicroseconds);
}

auto fieldsOf(MaybeConst<DecodeSweep> auto& x) {
    return std::tie(x.source, x.points, x.notes);
}

auto fieldsOf(MaybeConst<HeadTensor> auto& x) {
    return std::tie(x.lane, x.layer, x.head, x.side, x.window, x.firstPosition, x.storage, x.originals, x.dequantized,
                    x.codes, x.levels, x.scales, x.offsets, x.direct, x.meaning, x.worst);
}

auto fieldsOf(MaybeConst<LaneReply> auto& x) {
    return std::tie(x.tokens, x.pieces, x.retired, x.ending, x.codedTokens, x.pages);
}

auto fieldsOf(MaybeConst<PromptReplies> auto& x) {
    return std::tie(x.prompt, x.promptTokens, x.device, x.lanes);
}

auto fieldsOf(MaybeConst<FoundDevice> auto& x) {
    return std::tie(x.option, x.name, x.problem, x.freeBytes, x.hasBf16);
}

auto fieldsOf(MaybeConst<DeviceList> auto& x) {
    return std::tie(x.devices);
}

auto fieldsOf(MaybeConst<MemoryNeed> auto& x) {
    return std::tie(x.purpose, x.bytes);
}

auto fieldsOf(MaybeConst<RunEstimate> auto& x) {
    return std::tie(x.device, x.ctx, x.windows, x.needs, x.neededBytes, x.freeBytes, x.downloadBytes, x.seconds,
                    x.basis);
}

auto fieldsOf(MaybeConst<DumpSource> auto& x) {
    return std::tie(x.paths, x.dequantizedPaths, x.layout, x.cacheLayout, x.headDim, x.layers, x.storedAs);
}

auto fieldsOf(MaybeConst<EngineFault> auto& x) {
    return std::tie(x.kind, x.side, x.layer, x.head, x.channel, x.position, x.text, x.fix, x.attentionError);
}

auto fieldsOf(MaybeConst<StorageErrors> auto& x) {
    return std::tie(x.format, x.engine);
}

auto fieldsOf(MaybeConst<CheckedLayer> auto& x) {
    return std::tie(x.layer, x.keys, x.values);
}

auto fieldsOf(MaybeConst<ArithmeticErrors> auto& x) {
    return std::tie(x.length, x.queries, x.storage, x.arithmetic);
}

auto fieldsOf(MaybeConst<EngineCheck> auto& x) {
    return std::tie(x.formatLane, x.cacheLane, x.layers, x.arithmetic, x.faults);
}

auto fieldsOf(MaybeConst<LaneRecall> auto& x) {
    return std::tie(x.recalled, x.logProbability);
}

auto fieldsOf(MaybeConst<RecallCell> auto& x) {
    return std::tie(x.ctx, x.depthPercent, x.asked, x.lanes);
}

auto fieldsOf(MaybeConst<Recall> auto& x) {
    return std::tie(x.cells, x.notes);
}

auto fieldsOf(MaybeConst<MeasuredKl> auto& x) {
    return std::tie(x.mean, x.low, x.high);
}

auto fieldsOf(MaybeConst<Attribution> auto& x) {
    return std::tie(x.lane, x.positions, x.whole, x.sides, x.layers);
}

auto fieldsOf(MaybeConst<TunedChoice> auto& x) {
    return std::tie(x.role, x.name, x.bytesPerToken, x.bitsPerValue, x.kl, x.excess);
}

auto fieldsOf(MaybeConst<Tuning> auto& x) {
    return std::tie(x.engine, x.budgetBytes, x.klLimit, x.ctx, x.referenceBytes, x.searchPositions, x.confirmPositions,
                    x.choices, x.layers, x.plan, x.flags, x.notes, x.reference);
}

auto fieldsOf(MaybeConst<CarriedScale> auto& x) {
    return std::tie(x.name, x.values, x.peaks, x.rangeUsed, x.clipped, x.flushed);
}

auto fieldsOf(MaybeConst<LayerScales> auto& x) {
    return std::tie(x.layer, x.sides, x.attentionError, x.calibratedAttentionError);
}

auto fieldsOf(MaybeConst<ScaleFinding> auto& x) {
    return std::tie(x.kind, x.side, x.layer, x.head, x.text, x.fix, x.channel);
}

auto fieldsOf(MaybeConst<ScaleAudit> auto& x) {
    return std::tie(x.layers, x.findings, x.tokens);
}

auto fieldsOf(MaybeConst<ScaleGap> auto& x) {
    return std::tie(x.layer, x.side, x.tensor, x.used);
}

auto fieldsOf(MaybeConst<HeadClues> auto& x) {
    return std::tie(x.keyMeans, x.queryPeak, x.sinkToken, x.sinkShare, x.error, x.medianChannelError, x.keysError,
                    x.sinkErrorShare, x.shrinkage);
}

auto fieldsOf(MaybeConst<LayerClues> auto& x) {
    return std::tie(x.lane, x.layer, x.heads);
}

auto fieldsOf(MaybeConst<VerdictCriteria> auto& x) {
    return std::tie(x.engine, x.klLimit);
}

}  // namespace kvscope
