#include <nlohmann/json.hpp>

#include "engine/records/metrics.h"
#include "engine/records/summary.h"
#include "engine/report/report_parts.h"
#include "engine/report/reports.h"

// docs/run-files.md lists the fields.
namespace kvscope {
namespace {

constexpr std::array outcomeNames{"finished", "stopped", "failed", "refused"};
constexpr std::array standingNames{"reference", "pending", "within_noise", "ranked", "quantized_nothing", "failed"};

Json conditionsOf(const RunResults& results, const RunStart& start) {
    return {{"version", start.version},
            {"model", start.model},
            {"family", start.family},
            {"text", start.text},
            {"ctx", start.ctx},
            {"windows", start.windows},
            {"scored_positions", scoredPositions(results)},
            {"attention_samples_per_window", start.attentionSamples},
            {"noise_floor_positions", results.noiseFloor ? results.noiseFloor->positions : 0},
            {"page_size", start.pageTokens},
            {"device", start.device},
            {"compute", start.compute},
            {"timer", start.timer},
            {"notes", start.notes}};
}

Json endOf(const std::optional<RunEnd>& end) {
    if (!end) return nullptr;
    return {{"outcome", outcomeNames.at(static_cast<size_t>(end->outcome))},
            {"message", end->message},
            {"seconds", end->seconds}};
}

Json qualityOf(const LaneSummary& lane) {
    const Quality quality = lane.quality.value_or(Quality{NAN, std::nullopt, NAN, NAN, NAN});
    Json object;
    put(object, metrics::klMean, quality.klMean);
    object["kl_interval"] = quality.klInterval ? Json{quality.klInterval->low, quality.klInterval->high} : Json();
    put(object, metrics::klP99, quality.klP99);
    put(object, metrics::top1Agreement, quality.top1Agreement);
    put(object, metrics::perplexity, quality.perplexity);
    return object;
}

Json memoryOf(const LaneSummary& summary, const LaneInfo& lane, const RunStart& start) {
    const std::optional<MemoryUse>& use = summary.memory;
    Json object;
    put(object, metrics::bytesPerToken, use ? wholeIfItIs(use->bytesPerToken) : Json());
    put(object, metrics::bitsPerValue, lane.bitsPerValue);
    put(object, metrics::heldPerToken, wholeIfItIs(summary.heldPerToken));
    put(object, metrics::compression, summary.compression);
    object["page_size"] = lane.unpaged ? Json() : Json(lane.pageTokens > 0 ? lane.pageTokens : start.pageTokens);
    object["residual_tokens"] = lane.residualTokens;
    object["tokens"] = use ? Json(use->tokens) : Json();
    object["allocated_bytes"] = use ? Json(allocatedBytes(*use)) : Json();
    for (const MemoryPart& part : memoryParts()) put(object, part, use ? Json(*use.*part.bytes) : Json());
    return object;
}

Json siteOf(const Site& site) {
    return {{"layer", site.layer}, {"head", site.head}, {"side", site.side == Keys ? "k" : "v"}};
}

Json valuesOf(const LaneSummary& lane) {
    Json object{{"stored", countOf(lane.pooled, &SideStats::values)}};
    for (const Fault& fault : faults()) put(object, fault, countOf(lane.pooled, fault.count));
    object["first_non_finite"] = lane.firstNonFinite ? siteOf(*lane.firstNonFinite) : Json();
    return object;
}

Json kernelsOf(const std::vector<KernelTime>& totals) {
    Json kernels = Json::array();
    for (const KernelTime& time : totals) {
        Json kernel{{"kernel", time.kernel}, {"calls", time.calls}};
        put(kernel, metrics::microseconds, microsecondsPerCall(time));
        putRates(kernel, time);
        kernels.push_back(std::move(kernel));
    }
    return kernels;
}

Json figuresOf(const char* indexKey, size_t index, const HeadStats& stats, const SideInfos& sides) {
    Json figures{{indexKey, index}};
    for (const HeadMetric& metric : headMetrics()) put(figures, metric, metric.of(stats, sides));
    return figures;
}

Json layersOf(const std::vector<LayerStats>& stats, const LaneInfo& lane) {
    Json layers = Json::array();
    for (const LayerStats& layer : stats) {
        const SideInfos& sides = lane.sidesIn(layer.layer);
        HeadStats pooled;
        Json heads = Json::array();
        for (const HeadStats& head : layer.heads) {
            addCounts(pooled, head);
            heads.push_back(figuresOf("head", heads.size(), head, sides));
        }
        layers.push_back(figuresOf("layer", layers.size(), pooled, sides));
        layers.back()["code_bits"] = {sides[Keys].codeBits, sides[Values].codeBits};
        layers.back()["heads"] = std::move(heads);
    }
    return layers;
}

Json formatOf(const LaneSummary& lane, const RunStart& start, const RunResults& results) {
    const LaneInfo& info = start.lanes[lane.lane];
    return {{"name", lane.name},
            {"about", info.about},
            {"flag", info.flag},
            {"standing", standingNames.at(static_cast<size_t>(lane.standing))},
            {"rank", lane.rank > 0 ? Json(lane.rank) : Json()},
            {"tied_with_previous", lane.tiedWithPrevious},
            {"quality", qualityOf(lane)},
            {"memory", memoryOf(lane, info, start)},
            {"values", valuesOf(lane)},
            {"findings", Json::array()},
            {"kernels", kernelsOf(kernelTotals(results, lane.lane))},
            {"layers", layersOf(results.stats[lane.lane], info)}};
}

}  // namespace

std::string jsonReport(const RunResults& results) {
    const RunStart& start = results.start.value();
    Json report{{"schema", schemaVersion}, {"partial", results.partial()}, {"reference", start.lanes.front().name}};
    put(report, metrics::noiseFloor, results.noiseFloor ? results.noiseFloor->kl : NAN);
    report["conditions"] = conditionsOf(results, start);
    report["end"] = endOf(results.end);
    report["all_zero"] = Json::array();
    for (const Site& site : zeroHeads(results)) report["all_zero"].push_back(siteOf(site));
    for (const LaneSummary& lane : summarize(results)) {
        report["formats"].push_back(formatOf(lane, start, results));
    }
    return documentOf(report);
}

}  // namespace kvscope
