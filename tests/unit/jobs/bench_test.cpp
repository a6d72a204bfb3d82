#include <QTest>

#include "engine/jobs/bench.h"
#include "engine/jobs/bench_cache.h"
#include "engine/jobs/bench_checks.h"
#include "kernels/cpu/cpu_backend.h"

using namespace kvscope;

// The bench's checks must fail when a kernel is wrong.
class BenchTest : public QObject {
    Q_OBJECT

    static constexpr LayerDescription layer{.queryHeads = 2, .kvHeads = 1, .headDim = 64};
    static constexpr int rows = 1024;

    static CachePlan planFor(std::string_view format, int batch, int ctx) {
        return planCache(shapeCache(parseFormat(format), std::array{layer, layer}, Scalar::Bf16, fullTileTokens, ctx),
                         {batch, ctx, ctx, rows});
    }

    std::unique_ptr<Backend> m_backend = openCpuBackend(2);
    BenchActivations m_activations{*m_backend, layer, Scalar::Bf16, rows};
    CacheObserver m_unobserved;

private Q_SLOTS:
    void noticesAFewSkippedTokensAmongMany() {
        constexpr int ctx = 131072;
        Workspace workspace(*m_backend);
        KvCache cache(*m_backend, planFor("q8_0", 1, ctx), workspace, {});
        const std::array sequences{cache.open()};
        SeededTokens(*m_backend, Scalar::Bf16, ctx, layer.headDim)
            .fill(cache, sequences[0], {0, ctx}, m_activations.queries(rows));
        const std::array shorter{cache.fork(sequences[0])};
        cache.trim(shorter[0], ctx - 2 * fullTileTokens);

        const Attended call{0, sequences, m_activations.queries(1), m_activations.output(1)};
        cache.attend(0, sequences, call.queries, call.output, 1, m_unobserved);
        QVERIFY(attentionError(cache, call) < benchErrorLimit);
        const std::vector<float> output = downloadRows(*m_backend, call.output);
        QVERIFY(hasMean(0) && output[0] > 1 && std::abs(output[7]) < 0.1F);
        cache.attend(0, shorter, call.queries, call.output, 1, m_unobserved);
        QVERIFY(attentionError(cache, call) > benchErrorLimit);
    }

    void noticesStaleOrMaskedAttention() {
        BenchCache cache(*m_backend, planFor("q4_0", 2, 200), m_activations, true);
        cache.attend(8, 1, m_unobserved, warmingLayer);
        QVERIFY(cache.relativeError(8) > benchErrorLimit);
        cache.attend(8, 1, m_unobserved);
        QVERIFY(cache.relativeError(8) < benchErrorLimit);
        QVERIFY(cache.relativeError(8, 8) > benchErrorLimit);
    }

    // As a graph would that lacks its kernels, after calls that left the right results.
    void noticesALaunchThatWritesNothing() {
        const Launcher directly = [](const std::function<void()>& work) { work(); };
        const Launcher never = [](const std::function<void()>&) {};
        BenchCache cache(*m_backend, planFor("q4_0", 2, 200), m_activations);
        QVERIFY(cache.checkAttention(8, 1, directly) < benchErrorLimit);
        QVERIFY(std::isnan(cache.checkAttention(8, 1, never)));
        cache.chooseGathered(40);
        QCOMPARE(cache.checkGather(directly), 0);
        QVERIFY(std::isnan(cache.checkGather(never)));
        QCOMPARE(cache.checkStore(directly), 0);
    }

    void noticesPagesThatHoldOtherValues() {
        constexpr int tokens = 40;
        const BenchActivations activations(*m_backend, layer, Scalar::Bf16, rows);
        BenchCache cache(*m_backend, planFor("q4_0", 1, 200), activations);
        cache.chooseGathered(tokens);
        const double error = cache.checkStore([&](const std::function<void()>& work) {
            work();
            spoilRows(*m_backend, activations.tokens(timedLayer, tokens).sides[Keys]);
            cache.cut(tokens);
            for (const int each : {warmingLayer, timedLayer}) cache.store(m_unobserved, each);
        });
        QVERIFY(!(error < benchErrorLimit));
    }

    void keepsTheRowsOfASweepThatEndsEarly() {
        BenchRequest request;
        request.contexts = {10, 20, 30};
        BenchResults results;
        const auto sweepUpTo = [&](int end) {
            sweep(request, 1, results, [&](int /*batch*/, int ctx, int /*lane*/) {
                if (ctx == end) throw Stopped();
                results.rows.emplace_back();
            });
        };
        QVERIFY_THROWS_EXCEPTION(Stopped, sweepUpTo(10));
        sweepUpTo(30);
        QVERIFY(results.partial() && results.rows.size() == 2);
    }

    void noticesWrongCodesAndWrongRows() {
        constexpr int tokens = 40;
        Workspace workspace(*m_backend);
        const KvCache cache(*m_backend, planFor("q4_1", 1, tokens), workspace, {});
        const CacheView& pages = cache.store(0).view(false);
        const auto rowsOf = [&](int which) {
            const LayerStep step = m_activations.tokens(which, tokens);
            return TokenRows{{step.sides[Keys], step.sides[Values]}, workspace.consecutiveSlots(tokens)};
        };
        const TokenRows given = rowsOf(0);
        m_backend->store(pages, given);
        QCOMPARE(storeError(*m_backend, pages, given), 0);
        QVERIFY(storeError(*m_backend, pages, rowsOf(1)) > benchErrorLimit);

        const TokenRows gathered{{m_activations.gathered(0, Keys, tokens), m_activations.gathered(0, Values, tokens)},
                                 given.slots};
        m_backend->gather(pages, gathered);
        QCOMPARE(gatherError(*m_backend, pages, gathered), 0);
        *pages.row(tokens - 1, 0).chunk(pages.layout.sides[Values], 1) ^= std::byte{1};
        QVERIFY(gatherError(*m_backend, pages, gathered) > benchErrorLimit);
        QVERIFY(storeError(*m_backend, pages, given) > benchErrorLimit);
    }

    void keepsNanAsTheWorstError() { QVERIFY(std::isnan(worseError(worseError(0.1, NAN), 0.2))); }

    void spreadsRaggedLengths() {
        const std::vector<int> lengths = seededLengths(200, 800, true);
        const auto [shortest, longest] = std::ranges::minmax(lengths);
        QVERIFY(shortest >= 100 && shortest < 150 && longest > 750 && longest <= 800);
        QCOMPARE(seededLengths(2, 800, false), (std::vector{800, 800}));
    }

    void boundsATrace() {
        Trace trace;
        for (size_t event = 0; event < Trace::mostEvents + 3; ++event) trace.add({});
        QCOMPARE(trace.events.size(), Trace::mostEvents);
        QCOMPARE(trace.omittedEvents, 3U);
    }
};

QTEST_APPLESS_MAIN(BenchTest)
#include "bench_test.moc"
