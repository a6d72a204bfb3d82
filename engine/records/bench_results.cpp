#include "engine/records/bench_results.h"

#include <algorithm>

namespace kvscope {
namespace {

int lowestKnown(int one, int other) {
    return one == 0 || other == 0 ? one + other : std::min(one, other);
}

const BenchRow* referenceOf(const BenchResults& results, const BenchRow& row) {
    const auto found = std::ranges::find_if(results.rows, [&](const BenchRow& each) {
        return each.format == results.rows.front().format && each.batch == row.batch && each.ctx == row.ctx;
    });
    return found == results.rows.end() ? nullptr : &*found;
}

BreakEven breakEvenOf(const BenchResults& results, const std::string& format, int batch) {
    std::map<int, double> lossByCtx;
    for (const BenchRow& row : results.rows) {
        const BenchRow* reference = row.format == format && row.batch == batch ? referenceOf(results, row) : nullptr;
        if (reference != nullptr) lossByCtx[row.ctx] = row.wallMicroseconds - reference->wallMicroseconds;
    }
    return breakEvenOfLosses(format, batch, lossByCtx);
}

}  // namespace

BreakEven breakEvenOfLosses(const std::string& format, int batch, const std::map<int, double>& lossByCtx) {
    BreakEven even{format, batch, {}, {}};
    for (const auto& [ctx, loss] : lossByCtx) {
        if (loss > 0) even = {format, batch, ctx, {}};
        if (loss > 0 || even.firstAhead) continue;
        even.firstAhead = ctx;
        if (const std::optional<int> behind = even.lastBehind) {
            const double earlier = lossByCtx.at(*behind);
            even.interpolatedCtx = *behind + (ctx - *behind) * earlier / (earlier - loss);
        }
    }
    return even;
}

void BenchConditions::add(const BenchConditions& other) {
    lowestClockMhz = lowestKnown(lowestClockMhz, other.lowestClockMhz);
    highestClockMhz = std::max(highestClockMhz, other.highestClockMhz);
    memoryClockMhz = lowestKnown(memoryClockMhz, other.memoryClockMhz);
    throttledBy.insert(other.throttledBy.begin(), other.throttledBy.end());
    droppedRecords += other.droppedRecords;
}

void BenchResults::note(const std::string& text) {
    if (std::ranges::count(notes, text) == 0) notes.push_back(text);
}

BenchConditions BenchResults::conditions() const {
    BenchConditions all;
    for (const BenchRow& row : rows) all.add(row.conditions);
    return all;
}

size_t BenchResults::failedRows() const {
    return rows.size() - std::ranges::count_if(rows, &BenchRow::passed);
}

ModelGains gainsOf(const BenchResults& results, const BenchRow& row) {
    const BenchRow* reference = referenceOf(results, row);
    if (reference == nullptr || !reference->step || !row.step) return {};
    return {reference->step->attentionMicroseconds / row.step->attentionMicroseconds,
            reference->wallMicroseconds / row.wallMicroseconds};
}

double tokensPerSecondOf(const BenchRow& row) {
    return 1e6 * row.batch / row.wallMicroseconds;
}

std::vector<BreakEven> breakEvensOf(const BenchResults& results) {
    std::vector<BreakEven> all;
    std::set<std::pair<std::string, int>> seen;
    for (const BenchRow& row : results.rows) {
        if (row.step && row.format != results.rows.front().format && seen.emplace(row.format, row.batch).second) {
            all.push_back(breakEvenOf(results, row.format, row.batch));
        }
    }
    return all;
}

}  // namespace kvscope
