#include "engine/records/bench_results.h"

#include <QTest>

using namespace kvscope;

namespace {

// The reference takes 100 microseconds at each context, 40 of them in attention.
BenchResults modelResults(const std::vector<std::pair<int, double>>& wallByCtx) {
    BenchResults results;
    for (const auto& [ctx, wall] : wallByCtx) {
        results.rows.push_back({.kernel = "model",
                                .format = "bf16",
                                .batch = 4,
                                .ctx = ctx,
                                .wallMicroseconds = 100,
                                .step = ModelStep{40}});
        results.rows.push_back({.kernel = "model",
                                .format = "q4_0",
                                .batch = 4,
                                .ctx = ctx,
                                .wallMicroseconds = wall,
                                .step = ModelStep{20}});
    }
    return results;
}

}  // namespace

class BenchResultsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void keepsTheKernelsGainApartFromTheModels() {
        const BenchResults results = modelResults({{1000, 80}});
        QCOMPARE(gainsOf(results, results.rows[1]).attention, 2);
        QCOMPARE(gainsOf(results, results.rows[1]).model, 1.25);
        QCOMPARE(tokensPerSecondOf(results.rows[1]), 50000);
    }

    void breaksEvenAfterTheLastContextAtWhichItIsBehind() {
        const auto evens = breakEvensOf(modelResults({{4000, 70}, {100, 99}, {2000, 110}, {8000, 50}}));
        QCOMPARE(evens.size(), 1U);
        QCOMPARE(evens[0].format, "q4_0");
        QCOMPARE(evens[0].lastBehind, 2000);
        QCOMPARE(evens[0].firstAhead, 4000);
        QCOMPARE(evens[0].interpolatedCtx, 2500);
    }

    void interpolatesNothingOutsideTheMeasuredContexts() {
        const BreakEven never = breakEvensOf(modelResults({{100, 120}, {200, 90}, {400, 101}})).at(0);
        QCOMPARE(never.lastBehind, 400);
        QVERIFY(!never.firstAhead && std::isnan(never.interpolatedCtx));
        const BreakEven always = breakEvensOf(modelResults({{100, 99}, {200, 90}})).at(0);
        QCOMPARE(always.firstAhead, 100);
        QVERIFY(!always.lastBehind && std::isnan(always.interpolatedCtx));
    }

    void failsAnErrorThatIsNotBelowTheLimit() {
        BenchResults results;
        for (const double error : {0.0, 0.0049, 0.005, double{NAN}, double{INFINITY}})
            results.rows.emplace_back().relativeError = error;
        QCOMPARE(results.failedRows(), 3U);
    }

    void joinsConditions() {
        BenchResults results;
        results.rows.emplace_back().conditions = {1900, 1980, 2600, {"power cap"}, 2};
        results.rows.emplace_back();
        results.rows.emplace_back().conditions = {1700, 1800, 2600, {"temperature"}, 3};
        const BenchConditions all = results.conditions();
        QCOMPARE(std::tuple(all.lowestClockMhz, all.highestClockMhz, all.memoryClockMhz), std::tuple(1700, 1980, 2600));
        QCOMPARE(all.throttledBy, (std::set<std::string>{"power cap", "temperature"}));
        QCOMPARE(all.droppedRecords, 5U);
    }
};

QTEST_APPLESS_MAIN(BenchResultsTest)
#include "bench_results_test.moc"
