#include <nlohmann/json.hpp>

#include "engine/records/findings.h"
#include "engine/records/metrics.h"
#include "engine/records/weight_costs.h"
#include "engine/report/fix_tables.h"
#include "engine/report/input_tables.h"
#include "engine/report/report_parts.h"
#include "engine/report/reports.h"
#include "engine/report/tokens_hash.h"
#include "engine/report/tuning_tables.h"

namespace kvscope {
namespace {

constexpr std::array outcomeNames{"finished", "stopped", "failed", "refused"};
constexpr std::array standingNames{"reference", "pending", "within_noise", "ranked", "quantized_nothing", "failed"};
constexpr std::array adviceNames{"nothing_to_judge", "use", "not_enough_tokens", "none_passes"};

Json nullIfEmpty(const std::string& text) {
    return text.empty() ? Json() : Json(text);
}

Json conditionsOf(const RunResults& results, const RunStart& start) {
    const KernelSource kernels = results.kernelSource();
    return {{"version", start.version},
            {"model", start.model},
            {"model_sha256", nullIfEmpty(start.modelHash)},
            {"family", start.family},
            {"text", start.text},
            {"tokens_sha256", orNull(tokensHash(results))},
            {"ctx", start.ctx},
            {"windows", start.windows},
            {"scored_positions", scoredPositions(results)},
            {"attention_samples_per_window", start.attentionSamples},
            {"noise_floor_positions", results.noiseFloor ? results.noiseFloor->positions : 0},
            {"page_size", start.pageTokens},
            {"weight_bytes", start.weightBytes},
            {"device", start.device},
            {"compute", start.compute},
            {"timer", kernels.timer},
            {"kernel_device", kernels.device},
            {"recording", start.recording},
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
    object["expired_bytes"] = use ? Json(use->expiredBytes) : Json();
    return object;
}

Json siteOf(const Site& site) {
    return {{"layer", site.layer}, {"head", site.head}, {"side", sideKey(site.side)}};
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

Json layersOf(const std::vector<LayerStats>& stats, const LaneInfo& lane, const RunStart& start) {
    Json layers = Json::array();
    for (const LayerStats& layer : stats) {
        if (!start.layers[layer.layer].ownsCache()) continue;
        const SideInfos& sides = lane.sidesIn(layer.layer);
        HeadStats pooled;
        Json heads = Json::array();
        for (const HeadStats& head : layer.heads) {
            addCounts(pooled, head);
            heads.push_back(figuresOf("head", heads.size(), head, sides));
        }
        layers.push_back(figuresOf("layer", layer.layer, pooled, sides));
        layers.back()["code_bits"] = {sides[Keys].codeBits, sides[Values].codeBits};
        layers.back()["heads"] = std::move(heads);
    }
    return layers;
}

Json findingsIn(int lane, std::span<const Finding> all) {
    Json findings = Json::array();
    for (const Finding& finding : all) {
        if (finding.lane != lane) continue;
        findings.push_back({{"kind", finding.kind},
                            {"side", orNull(finding.side.transform(sideKey))},
                            {"layer", orNull(finding.layer)},
                            {"head", orNull(finding.head)},
                            {"channel", orNull(finding.channel)},
                            {"position", orNull(finding.position)},
                            {"text", finding.text},
                            {"fix", finding.fix},
                            {"remedies", remediesJson(finding)}});
        put(findings.back(), headMetrics().front(), finding.attentionError);
    }
    return findings;
}

Json recommendationOf(const RunResults& results, std::span<const LaneSummary> lanes, const VerdictCriteria& criteria) {
    const Verdict verdict = verdictOf(results, lanes, criteria);
    const Recommendation& advice = verdict.advice;
    const Deployment deployment = verdict.deployment.value_or(Deployment{criteria.engine, {}, {}});
    const auto frontOf = [&](LaneCost cost) {
        Json names = Json::array();
        for (const int lane : paretoFront(lanes, cost)) names.push_back(lanes[lane].name);
        return names;
    };
    return {{"kind", adviceNames.at(static_cast<size_t>(advice.kind))},
            {"format", advice.lane < 0 ? Json() : Json(lanes[advice.lane].name)},
            {"kl_limit", advice.klLimit},
            {"text", advice.headline + ". " + advice.reason},
            {"engine", nullIfEmpty(deployment.engine)},
            {"flags", nullIfEmpty(deployment.flags)},
            {"engine_notes", deployment.notes},
            {"saved_bytes_per_token", wholeIfItIs(verdict.savedBytesPerToken)},
            {"windows_to_tell", verdict.windowsToTell > 0 ? Json(verdict.windowsToTell) : Json()},
            {"remarks", verdict.remarks},
            {"warnings", verdict.warnings},
            {"pareto_memory", frontOf(LaneCost::Memory)},
            {"pareto_decode_time", frontOf(LaneCost::DecodeTime)}};
}

Json formatOf(const LaneSummary& lane, const RunStart& start, const RunResults& results,
              std::span<const Finding> findings, double klLimit) {
    const Grade grade = gradeOf(lane, klLimit);
    const LaneInfo& info = start.lanes[lane.lane];
    const bool lacksLogits = start.isDump() && lane.standing == Standing::Pending;
    const Attribution* attribution = results.attributionOf(lane.lane);
    return {{"name", lane.name},
            {"about", info.about},
            {"flag", info.flag},
            {"mends", info.mends < 0 ? Json() : Json(start.lanes[info.mends].name)},
            {"weights", info.weights.empty() ? Json() : Json(info.weights)},
            {"standing", lacksLogits ? "no_logits" : standingNames.at(static_cast<size_t>(lane.standing))},
            {"rank", lane.rank > 0 ? Json(lane.rank) : Json()},
            {"tied_with_previous", lane.tiedWithPrevious},
            {"grade", grade == Grade::None ? Json() : Json(gradeName(grade))},
            {"quality", qualityOf(lane)},
            {"memory", memoryOf(lane, info, start)},
            {"values", valuesOf(lane)},
            {"findings", findingsIn(lane.lane, findings)},
            {"attribution", attribution != nullptr ? attributionJson(*attribution) : Json()},
            {"recall", recallJson(results, lane.lane)},
            {"kernels", kernelsOf(kernelTotals(results, lane.lane))},
            {"layers", layersOf(results.stats[lane.lane], info, results.start.value())}};
}

}  // namespace

std::string jsonReport(const RunResults& results, const VerdictCriteria& criteria, std::string_view command) {
    const RunStart& start = results.start.value();
    Json report{{"schema", schemaVersion}, {"partial", results.partial()}, {"reference", start.lanes.front().name}};
    put(report, metrics::noiseFloor, results.noiseFloor ? results.noiseFloor->kl : NAN);
    report["conditions"] = conditionsOf(results, start);
    if (!command.empty()) report["conditions"]["command"] = command;
    report["end"] = endOf(results.end);
    report["all_zero"] = Json::array();
    for (const Site& site : zeroHeads(results)) report["all_zero"].push_back(siteOf(site));
    const std::vector<LaneSummary> lanes = summarize(results);
    const std::vector<Finding> findings = findingsOf(results, lanes, criteria.engine);
    report["recommendation"] = recommendationOf(results, lanes, criteria);
    report["tuning"] = results.tuning ? tuningJson(*results.tuning) : Json();
    report["dump"] = dumpJson(results);
    report["weight_costs"] = Json::array();
    for (const WeightCost& cost : weightCostsOf(start)) {
        report["weight_costs"].push_back({{"format", lanes[cost.both].name},
                                          {"kl_weights", meanKlOf(lanes, cost.weightsAlone)},
                                          {"kl_cache", meanKlOf(lanes, cost.cacheAlone)},
                                          {"kl_both", meanKlOf(lanes, cost.both)}});
    }
    for (const LaneSummary& lane : lanes)
        report["formats"].push_back(formatOf(lane, start, results, findings, criteria.klLimit));
    return documentOf(report);
}

}  // namespace kvscope
