#include "engine/records/record_checks.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "engine/records/compare_request.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

constexpr int mostLayers = 4096;
constexpr int mostHeads = 4096;
constexpr int64_t mostHeadsOfAllLanes = 1 << 22;
constexpr int mostKernelsInWindow = 64;
constexpr size_t mostNotes = 1 << 12;
constexpr int mostPages = 1 << 28;
constexpr size_t mostSweepPoints = 1 << 14;
constexpr int64_t mostCalls = int64_t{1} << 31;
constexpr int64_t mostBytes = int64_t{1} << 56;

void require(bool holds, std::string_view part) {
    if (!holds) throw InputError("A record does not fit the run (wrong {}). Get the run again, or repeat it.", part);
}

bool within(int64_t value, int64_t least, int64_t most) {
    return value >= least && value <= most;
}

bool isIndex(int index, int64_t count) {
    return within(index, 0, count - 1);
}

bool isAmount(double value) {
    return value >= 0 && value < INFINITY;
}

const RunStart& startOf(const RunResults& run) {
    if (!run.start) throw InputError("The run lacks its first record. Get the run again, or repeat it.");
    return *run.start;
}

size_t binsOf(const RunStart& start) {
    return divideUp(start.ctx, start.positionsPerBin);
}

const LayerInfo& checkedLayer(int layer, size_t heads, const RunStart& start) {
    require(isIndex(layer, std::ssize(start.layers)), "layer");
    require(heads > 0 && std::cmp_equal(heads, start.layers[layer].kvHeads), "number of heads");
    return start.layers[layer];
}

void checkHistogram(const Histogram& histogram) {
    require(within(histogram.firstBin, 0, magnitudeBins - std::ssize(histogram.counts)), "histogram bins");
}

void checkCodeSizes(const SideInfos& sides) {
    for (const SideInfo& side : sides) {
        require(within(side.codeBits, 0, 64), "code size");
        require(isAmount(side.smallestLevel) && isAmount(side.largestLevel), "levels");
    }
}

void checkLane(const LaneInfo& lane, const RunStart& start) {
    require(lane.layers.empty() || lane.layers.size() == start.layers.size(), "number of layers");
    checkCodeSizes(lane.sides);
    std::ranges::for_each(lane.layers, checkCodeSizes);
    require(lane.pageTokens >= 0 && lane.residualTokens >= 0, "page size");
    for (const int64_t bytes : lane.sequenceBytes) require(within(bytes, 1, mostBytes), "memory size");
    require(within(lane.mends, -1, mostFormats), "format");
    for (const size_t size : {lane.tokenBytes.size(), lane.queryRanges.size()})
        require(size == 0 || size == start.layers.size(), "number of layers");
    for (const ScaleGap& gap : lane.scaleGaps)
        require(isIndex(gap.layer, std::ssize(start.layers)) && within(gap.side, -1, Values), "layer");
}

void checkPages(const PageMap& map) {
    for (const std::vector<PageRun>* pool : {&map.codes, &map.residual}) {
        int64_t pages = 0;
        for (const PageRun& run : *pool) {
            require(run.state <= PageState::Residual && run.pages > 0, "page map");
            pages += run.pages;
        }
        require(pages <= mostPages, "page map");
    }
    require(within(map.codePageBytes, 0, mostBytes) && within(map.residualPageBytes, 0, mostBytes), "memory size");
}

void check(const RunStart& start, const RunResults& run) {
    require(!run.start, "order: it starts twice");
    require(within(std::ssize(start.layers), 1, mostLayers), "number of layers");
    require(within(std::ssize(start.lanes), 1, mostFormats + 1), "number of formats");
    int64_t heads = 0;
    require(std::ranges::any_of(start.layers, &LayerInfo::ownsCache), "number of heads");
    for (const auto& [index, layer] : std::views::enumerate(start.layers)) {
        const int least = layer.ownsCache() ? 1 : 0;
        require(within(layer.kvHeads, 0, mostHeads) && within(layer.queryHeads, least, mostHeads), "number of heads");
        require(within(layer.headDim, least, std::numeric_limits<int16_t>::max()) && layer.window >= 0, "layer shape");
        const bool reads = !layer.ownsCache() && !layer.isRecurrent();
        require(reads ? within(layer.kvSource, 0, index - 1) && start.layers[layer.kvSource].ownsCache()
                      : layer.kvSource == -1,
                "source of a layer without KV heads");
        heads += layer.kvHeads;
    }
    require(heads * std::ssize(start.lanes) <= mostHeadsOfAllLanes, "number of heads");
    for (const LaneInfo& lane : start.lanes) checkLane(lane, start);
    require(within(start.ctx, 1, largestCtx), "context");
    require(within(start.windows, 1, std::numeric_limits<int>::max() / start.ctx), "number of windows");
    require(within(start.pageTokens, 1, largestPageTokens), "page size");
    require(within(start.positionsPerBin, divideUp(start.ctx, positionBins), largestCtx), "position bins");
    require(start.origin.lanes.empty() || start.origin.lanes.size() == start.lanes.size(), "number of formats");
    require(within(start.weightBytes, 0, mostBytes) && within(start.deviceBytes, 0, mostBytes), "memory size");
    require(start.trainedPositions >= 0 && start.origin.chunk >= 0, "context");
    require(within(start.shard.count, 1, mostShards) && within(start.shard.index, 0, start.shard.count), "shard");
}

void check(const Progress& /*progress*/, const RunResults& /*run*/) {}
void check(const DeviceList& /*devices*/, const RunResults& /*run*/) {}
void check(const RunEstimate& /*estimate*/, const RunResults& /*run*/) {}

void check(const LayerValues& values, const RunResults& run) {
    const RunStart& start = startOf(run);
    const LayerInfo& layer = checkedLayer(values.layer, values.heads.size(), start);
    for (const auto& sides : values.heads) {
        for (const ValueStats& side : sides) {
            checkHistogram(side.magnitudes);
            require(std::ssize(side.channelPeaks) == layer.headDim, "number of channels");
            require(side.tokenPeaks.size() == binsOf(start), "position bins");
        }
    }
}

void check(const LayerStats& stats, const RunResults& run) {
    const RunStart& start = startOf(run);
    require(isIndex(stats.lane, std::ssize(start.lanes)), "format");
    checkedLayer(stats.layer, stats.heads.size(), start);
    for (const HeadStats& head : stats.heads) {
        for (const SideStats& side : head.sides) {
            checkHistogram(side.scales);
            require(side.scalesByPosition.empty() || side.scalesByPosition.size() == binsOf(start), "position bins");
        }
    }
}

void check(const Scores& scores, const RunResults& run) {
    const RunStart& start = startOf(run);
    require(isIndex(scores.window, start.windows), "window");
    require(scores.lanes.size() == start.lanes.size(), "number of formats");
    const size_t count = scores.lanes.front().kl.size();
    require(count > 0 && within(scores.firstPosition, 0, start.ctx - 1 - static_cast<int64_t>(count)), "positions");

    const Scores& last = run.scores.empty() ? scores : run.scores.back();
    const size_t candidates = last.lanes.front().candidates.empty() ? 0 : count * candidateCount;
    for (const LaneScores& lane : scores.lanes) {
        require(lane.kl.size() == count && lane.targetLogProbability.size() == count && lane.agrees.size() == count,
                "number of scores");
        require(lane.candidates.size() == candidates && lane.candidateLogProbabilities.size() == candidates,
                "number of candidates");
    }
    const bool continues =
        scores.window == last.window && scores.firstPosition == last.firstPosition + std::ssize(last.lanes.front().kl);
    require(run.scores.empty() || continues || scores.window > last.window, "order of positions");
}

void check(const WindowTokens& tokens, const RunResults& run) {
    const RunStart& start = startOf(run);
    require(isIndex(tokens.window, start.windows), "window");
    require(run.tokens.empty() || tokens.window > run.tokens.back().window, "order of windows");
    require(std::ssize(tokens.tokens) == start.ctx, "number of tokens");
}

void check(const MemoryUse& use, const RunResults& run) {
    require(isIndex(use.lane, std::ssize(startOf(run).lanes)), "format");
    for (const int64_t amount : {use.tokens, use.codeBytes, use.scaleBytes, use.paddingBytes, use.unfilledBytes,
                                 use.freeBytes, use.residualBytes, use.stateBytes, use.expiredBytes}) {
        require(within(amount, 0, mostBytes), "memory size");
    }
    require(isAmount(use.bytesPerToken), "memory size");
    checkPages(use.pages);
}

void check(const KernelTime& time, const RunResults& run) {
    const RunStart& start = startOf(run);
    require(isIndex(time.lane, std::ssize(start.lanes)), "format");
    require(isIndex(time.window, start.windows), "window");
    require(within(time.calls, 0, mostCalls), "number of calls");
    for (const double amount : {time.nanoseconds, time.bytes, time.operations, time.ceilingNanoseconds}) {
        require(isAmount(amount), "kernel time");
    }
    const std::vector<KernelTime>& earlier = run.kernels[time.lane];
    require(earlier.empty() || time.window >= earlier.back().window, "order of windows");
    const auto sameWindow = std::ranges::equal_range(earlier, time.window, {}, &KernelTime::window);
    require(std::ssize(sameWindow) < mostKernelsInWindow, "number of kernels");
}

void check(const NoiseFloor& floor, const RunResults& run) {
    require(within(floor.positions, 0, startOf(run).ctx), "positions");
}

void check(const RunNote& /*note*/, const RunResults& run) {
    require(startOf(run).notes.size() < mostNotes, "number of notes");
}

void check(const RunEnd& end, const RunResults& /*run*/) {
    require(end.outcome <= Outcome::Refused, "outcome");
    require(isAmount(end.seconds), "duration");
}

void check(const TokenTexts& texts, const RunResults& run) {
    startOf(run);
    require(texts.tokens.size() == texts.texts.size(), "number of tokens");
}

void check(const HeadTensor& tensor, const RunResults& run) {
    const RunStart& start = startOf(run);
    require(isIndex(tensor.lane, std::ssize(start.lanes)), "format");
    require(isIndex(tensor.layer, std::ssize(start.layers)), "layer");
    const LayerInfo& layer = start.layers[tensor.layer];
    require(isIndex(tensor.head, layer.kvHeads) && isIndex(tensor.side, sideCount), "head");
    require(isIndex(tensor.window, start.windows), "window");
    require(isIndex(tensor.firstPosition, start.ctx) && tensor.firstPosition % stretchTokens == 0 &&
                tensor.tokens() == std::min(stretchTokens, start.ctx - tensor.firstPosition),
            "positions");
    require(std::ranges::max(tensor.storage) <= TokenStorage::Restored, "kind of token");
    const size_t values = tensor.storage.size() * layer.headDim;
    for (const size_t size :
         {tensor.originals.size(), tensor.dequantized.size(), tensor.codes.size(), tensor.levels.size()}) {
        require(size == values, "number of values");
    }
    for (const size_t size : {tensor.scales.size(), tensor.offsets.size()})
        require(size == 0 || size == values, "number of values");
}

void check(const PromptReplies& replies, const RunResults& run) {
    require(replies.lanes.size() == startOf(run).lanes.size(), "number of formats");
    for (const LaneReply& lane : replies.lanes) {
        require(lane.pieces.size() == lane.tokens.size(), "number of tokens");
        checkPages(lane.pages);
    }
}

void check(const KernelSource& /*source*/, const RunResults& run) {
    startOf(run);
}

void check(const KernelTimeline& timeline, const RunResults& run) {
    const RunStart& start = startOf(run);
    require(isIndex(timeline.window, start.windows), "window");
    require(isIndex(timeline.firstPosition, start.ctx) && within(timeline.tokens, 0, start.ctx), "positions");
    require(timeline.events.size() <= KernelTimeline::mostEvents && timeline.omittedEvents >= 0, "number of kernels");
    require(std::ranges::is_sorted(timeline.events, {}, &TraceEvent::startNanoseconds), "order of kernels");
    for (const TraceEvent& event : timeline.events) {
        require(within(event.label.lane, WorkLabel::noLane, std::ssize(start.lanes) - 1), "format");
        require(within(event.label.layer, WorkLabel::noLayer, std::ssize(start.layers) - 1), "layer");
        require(isAmount(event.startNanoseconds) && isAmount(event.nanoseconds), "kernel time");
    }
}

void check(const DecodeSweep& sweep, const RunResults& run) {
    const RunStart& start = startOf(run);
    require(sweep.points.size() <= mostSweepPoints, "number of kernels");
    for (const SweepPoint& point : sweep.points) {
        require(isIndex(point.lane, std::ssize(start.lanes)), "format");
        require(point.batch > 0 && within(point.ctx, 1, largestCtx), "context");
        require(isAmount(point.microseconds) && isAmount(point.bytes) && isAmount(point.ceilingMicroseconds),
                "kernel time");
    }
}

void check(const EngineCheck& engine, const RunResults& run) {
    const RunStart& start = startOf(run);
    const auto lanes = std::ssize(start.lanes);
    require(isIndex(engine.formatLane, lanes) && within(engine.cacheLane, -1, lanes - 1), "format");
    for (const CheckedLayer& layer : engine.layers) require(isIndex(layer.layer, std::ssize(start.layers)), "layer");
    for (const ArithmeticErrors& errors : engine.arithmetic) require(within(errors.length, 1, start.ctx), "context");
    for (const EngineFault& fault : engine.faults) {
        require(isIndex(fault.layer, std::ssize(start.layers)), "layer");
        const LayerInfo& layer = start.layers[fault.layer];
        require(within(fault.side, -1, Values) && within(fault.head, -1, layer.kvHeads - 1), "head");
        require(within(fault.channel, -1, layer.headDim - 1) && within(fault.position, -1, start.ctx - 1), "positions");
    }
}

void check(const Recall& recall, const RunResults& run) {
    constexpr int mostAsked = 1 << 16;
    require(within(std::ssize(recall.cells), 1, Recall::mostCells), "number of contexts");
    const auto lanes = std::ssize(recall.cells.front().lanes);
    require(within(lanes, 1, std::ssize(startOf(run).lanes)), "number of formats");
    for (const RecallCell& cell : recall.cells) {
        require(within(cell.ctx, 1, largestCtx) && within(cell.depthPercent, 0, 100), "context");
        require(std::ssize(cell.lanes) == lanes && within(cell.asked, 1, mostAsked), "number of answers");
        for (const LaneRecall& lane : cell.lanes) require(within(lane.recalled, 0, cell.asked), "number of answers");
    }
}

void check(const Attribution& attribution, const RunResults& run) {
    const RunStart& start = startOf(run);
    require(isIndex(attribution.lane, std::ssize(start.lanes)), "format");
    require(attribution.layers.size() == start.layers.size(), "number of layers");
    require(within(attribution.positions, 1, mostCalls), "positions");
}

void check(const Tuning& tuning, const RunResults& run) {
    require(within(std::ssize(tuning.choices), 1, mostFormats), "number of formats");
    require(!run.start || tuning.layers.size() == run.start->layers.size(), "number of layers");
    require(within(tuning.searchPositions, 1, mostCalls) && within(tuning.confirmPositions, 1, mostCalls), "positions");
    require(isAmount(tuning.budgetBytes) && isAmount(tuning.referenceBytes), "memory size");
    for (const TunedChoice& choice : tuning.choices) {
        require(choice.role <= TunedChoice::Role::Budget, "format");
        require(isAmount(choice.bytesPerToken) && isAmount(choice.bitsPerValue), "memory size");
    }
}

void check(const ScaleAudit& audit, const RunResults& /*run*/) {
    for (const ScaleFinding& finding : audit.findings) {
        require(finding.kind <= ScaleFinding::Kind::Misnamed && isIndex(finding.side.value_or(Keys), sideCount),
                "kind of finding");
    }
}

void check(const LayerClues& clues, const RunResults& run) {
    const RunStart& start = startOf(run);
    require(isIndex(clues.lane, std::ssize(start.lanes)), "format");
    checkedLayer(clues.layer, clues.heads.size(), start);
    for (const HeadClues& head : clues.heads) require(isIndex(head.sinkToken, start.ctx), "positions");
}

void check(const VerdictCriteria& criteria, const RunResults& run) {
    startOf(run);
    require(isAmount(criteria.klLimit) && criteria.klLimit > 0, "limit of KL");
}

}  // namespace

void requireFit(const Record& record, const RunResults& run) {
    std::visit([&](const auto& fields) { check(fields, run); }, record);
}

}  // namespace kvscope
