#include <nlohmann/json.hpp>

#include "engine/records/metrics.h"
#include "engine/records/summary.h"
#include "engine/report/bench_reports.h"
#include "engine/report/bench_timing.h"
#include "engine/report/reports.h"

// docs/run-files.md lists the fields. The library writes a number that is not finite as null.
namespace kvscope {
namespace {

using Json = nlohmann::ordered_json;

constexpr int schemaVersion = 1;
constexpr std::array outcomeNames{"finished", "stopped", "failed", "refused"};
constexpr std::array standingNames{"reference", "pending", "within_noise", "ranked", "quantized_nothing", "failed"};

std::string documentOf(const Json& report) {
    return report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

void put(Json& object, const Metric& metric, Json value) {
    object[std::string(metric.key)] = std::move(value);
}

// Scripts compare counts of bytes as integers.
Json wholeIfItIs(double number) {
    const bool whole = std::abs(number) < 0x1p53 && number == std::floor(number);
    return whole ? Json(static_cast<int64_t>(number)) : Json(number);
}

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

void putRates(Json& object, const KernelTime& time) {
    put(object, metrics::bandwidth, bandwidthOf(time));
    put(object, metrics::arithmeticRate, arithmeticRateOf(time));
    put(object, metrics::ceilingShare, ceilingShareOf(time));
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

Json rowOf(const BenchRow& row) {
    Json object{{"kernel", row.kernel},
                {"format", row.format},
                {"heads", row.heads},
                {"batch", row.batch},
                {"ctx", row.ctx},
                {metrics::microseconds.key, row.microseconds},
                {"bytes", wholeIfItIs(row.bytes)},
                {"ceiling_microseconds", row.ceilingMicroseconds},
                {"operations", wholeIfItIs(row.operations)},
                {"samples", row.samples},
                {"spread", row.spread},
                {"relative_error", row.relativeError},
                {"parts", row.parts}};
    putRates(object, timeOf(row));
    return object;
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

std::string jsonReport(const BenchResults& results) {
    Json report{{"schema", schemaVersion},    {"device", results.device},        {"timer", results.timer},
                {"compute", results.compute}, {"page_size", results.pageTokens}, {"notes", results.notes},
                {"rows", Json::array()}};
    for (const BenchRow& row : results.rows) report["rows"].push_back(rowOf(row));
    return documentOf(report);
}

}  // namespace kvscope
