#include <nlohmann/json.hpp>

#include "engine/report/bench_reports.h"
#include "engine/report/bench_timing.h"
#include "engine/report/report_parts.h"

// docs/profiler.md lists the fields.
namespace kvscope {
namespace {

Json conditionsOf(const BenchConditions& conditions) {
    const bool known = conditions.highestClockMhz > 0;
    return {{"sm_clock_mhz", known ? Json{conditions.lowestClockMhz, conditions.highestClockMhz} : Json()},
            {"memory_clock_mhz", conditions.memoryClockMhz > 0 ? Json(conditions.memoryClockMhz) : Json()},
            {"throttled_by", known ? Json(conditions.throttledBy) : Json()},
            {"dropped_records", conditions.droppedRecords}};
}

Json rowOf(const BenchResults& results, const BenchRow& row) {
    Json object{{"kernel", row.kernel},
                {"format", row.format},
                {"heads", row.heads},
                {"batch", row.batch},
                {"ctx", row.ctx},
                {"graph", row.graph},
                {metrics::microseconds.key, row.microseconds},
                {"bytes", wholeIfItIs(row.bytes)},
                {"ceiling_microseconds", row.ceilingMicroseconds},
                {"operations", wholeIfItIs(row.operations)},
                {"samples", row.samples},
                {"spread", row.spread},
                {"relative_error", row.relativeError},
                {"passed", row.passed()},
                {"parts", row.parts},
                {"wall_microseconds", row.wallMicroseconds},
                {"wall_spread", row.wallSpread},
                {"scratch_bytes", row.scratchBytes},
                {"conditions", conditionsOf(row.conditions)}};
    if (!row.step) {
        putRates(object, timeOf(row));
        return object;
    }
    const ModelGains gains = gainsOf(results, row);
    object.update({{"tokens_per_second", tokensPerSecondOf(row)},
                   {"eager_wall_microseconds", row.step->eagerWallMicroseconds},
                   {"store_microseconds", row.step->storeMicroseconds},
                   {"attention_microseconds", row.step->attentionMicroseconds},
                   {"attention_share", row.step->attentionMicroseconds / row.microseconds},
                   {"kernel_gain", gains.attention},
                   {"model_gain", gains.model}});
    return object;
}

}  // namespace

std::string jsonReport(const BenchResults& results) {
    Json report{
        {"schema", schemaVersion},  {"partial", results.partial()}, {"device", results.device},
        {"timer", results.timer},   {"compute", results.compute},   {"page_size", results.pageTokens},
        {"ragged", results.ragged}, {"window", results.window},     {"conditions", conditionsOf(results.conditions())},
        {"notes", results.notes},   {"rows", Json::array()}};
    for (const BenchRow& row : results.rows) report["rows"].push_back(rowOf(results, row));
    for (const BreakEven& even : breakEvensOf(results)) {
        report["break_even"].push_back({{"format", even.format},
                                        {"batch", even.batch},
                                        {"last_behind", orNull(even.lastBehind)},
                                        {"first_ahead", orNull(even.firstAhead)},
                                        {"interpolated_ctx", even.interpolatedCtx}});
    }
    return documentOf(report);
}

}  // namespace kvscope
