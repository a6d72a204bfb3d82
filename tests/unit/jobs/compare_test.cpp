#include "engine/jobs/compare.h"

#include <QTemporaryDir>
#include <QTest>

#include "engine/jobs/bench.h"
#include "engine/records/summary.h"
#include "tests/unit/tiny_model.h"

using namespace kvscope;
using namespace kvscope::testing;

class CompareTest : public QObject {
    Q_OBJECT

    static constexpr int ctx = 40;
    static constexpr int windows = 5;

    RunResults run(const CompareRequest& request, int stopAtWindow = -1) {
        RunResults results;
        std::atomic<bool> stop = false;
        const auto keep = [&](const Record& record) {
            results.add(record);
            const auto* tokens = std::get_if<WindowTokens>(&record);
            if (tokens != nullptr && tokens->window == stopAtWindow) stop = true;
        };
        Job job(keep, stop);
        compare(request, job);
        return results;
    }

    QTemporaryDir m_room;
    CompareRequest m_request;
    RunResults m_results;

private Q_SLOTS:
    void initTestCase() {
        m_request.model = m_room.filePath("tiny").toStdString();
        m_request.tokensPath = m_room.filePath("ids.json").toStdString();
        m_request.formats = {"bf16", "q8_0", "q4_0", "k=bf16,v=q4_0"};
        m_request.ctx = ctx;
        m_request.device = {.device = "cpu", .compute = "f32"};
        writeTinyModel(m_request.model);
        writeTokens(m_request.tokensPath, windows * ctx + 7);
        m_results = run(m_request);
        QVERIFY(!m_results.partial());
    }

    void scoresTheSecondHalfOfEachWindow() {
        QCOMPARE(std::ssize(m_results.scores), windows);
        for (const Scores& window : m_results.scores) {
            QCOMPARE(window.firstPosition, ctx / 2);
            QCOMPARE(std::ssize(window.lanes.back().kl), ctx / 2 - 1);
        }
    }

    void ordersFormatsByTheirBits() {
        const std::vector<LaneSummary> lanes = summarize(m_results);
        const auto kl = [&](int lane) { return lanes[lane].quality.value().klMean; };
        QVERIFY(kl(1) < 1e-9);
        QVERIFY(100 * kl(1) < kl(2) && 10 * kl(2) < kl(4) && kl(4) < kl(3));
    }

    void talliesEveryStoredValueOnce() {
        for (const auto& lane : m_results.stats) {
            for (const LayerStats& layer : lane) {
                QCOMPARE(std::ssize(layer.heads), tinyKvHeads);
                for (const SideStats& side : layer.heads.back().sides) {
                    QCOMPARE(side.values, uint64_t{windows} * ctx * tinyHeadDim);
                }
            }
        }
    }

    // The lane's own K drifts from the reference's after the first layer; a local error does not show that.
    void keepsErrorsLocal() {
        const HeadStats& mixed = m_results.stats[4].back().heads.front();
        const HeadStats& both = m_results.stats[3].back().heads.front();
        QCOMPARE(mixed.sides[Keys].error.noise, 0.0);
        QCOMPARE(mixed.sides[Values].error.noise, both.sides[Values].error.noise);
        // Uniform rounding with a step of an eighth of the peak of 32 normal values gives about 21 dB.
        const double decibels = 10 * std::log10(both.sides[Keys].error.signal / both.sides[Keys].error.noise);
        QVERIFY2(decibels > 19 && decibels < 23, qPrintable(QString::number(decibels)));
        QVERIFY(mixed.attentionError.noise > 0 && mixed.attentionError.noise < both.attentionError.noise);
    }

    void reportsTheBytesThatThePoolAllocated() {
        constexpr int64_t blockBytes = 18;
        constexpr int64_t bytesPerToken = blockBytes * tinyLayers * tinyKvHeads * sideCount;
        for (const MemoryUse& use : m_results.memory[3]) {
            QCOMPARE(use.codeBytes + use.scaleBytes, use.tokens * bytesPerToken);
            QCOMPARE(use.codeBytes + use.scaleBytes + use.paddingBytes + use.unfilledBytes + use.freeBytes,
                     roundUp(ctx, defaultPageTokens) * bytesPerToken);
        }
        QCOMPARE(m_results.memory[3].back().tokens, ctx);
    }

    void aQuantizedReferenceDoesNotRaiseTheNoiseFloor() {
        CompareRequest request = m_request;
        request.reference = "q4_0";
        const RunResults results = run(request);
        QVERIFY(results.noiseFloor.value().kl <= m_results.noiseFloor.value().kl);
        QCOMPARE(summarize(results)[2].standing, Standing::Ranked);
        QVERIFY(results.start.value().notes.back().starts_with("The reference is itself quantized"));
    }

    void aFailedReferenceEndsTheRun_data() {
        QTest::addColumn<QString>("reference");
        QTest::addColumn<float>("factor");
        QTest::addColumn<QString>("advice");
        QTest::newRow("overflow") << "fp16" << 1e6F << "make bf16 the reference";
        QTest::newRow("weights") << "bf16" << NAN << "get the checkpoint again";
    }

    void aFailedReferenceEndsTheRun() {
        QFETCH(const QString, reference);
        QFETCH(const float, factor);
        QFETCH(const QString, advice);
        CompareRequest request = m_request;
        request.model = m_room.filePath("spoiled").toStdString();
        request.reference = reference.toStdString();
        writeTinyModel(request.model, {{"layers.1.self_attn.v_proj", factor}});
        const RunResults results = run(request);
        QCOMPARE(results.end.value().outcome, Outcome::Failed);
        QVERIFY(QString::fromStdString(results.end.value().message).contains(advice));
        QCOMPARE(results.scores.size(), 1U);
        QCOMPARE(summarize(results).front().firstNonFinite.value().layer, 1);
    }

    void aLaneOfNanLeavesTheOthersAsTheyWere() {
        CompareRequest request = m_request;
        request.formats[1] = "fp8_e4m3+overflow+scale=0.001";
        const RunResults results = run(request);
        const std::vector<LaneSummary> lanes = summarize(results);
        QCOMPARE(lanes[2].standing, Standing::Failed);
        for (const int lane : {0, 1, 3, 4}) {
            QCOMPARE(results.scores.back().lanes[lane].kl, m_results.scores.back().lanes[lane].kl);
            QCOMPARE(lanes[lane].pooled.attentionError.noise, summarize(m_results)[lane].pooled.attentionError.noise);
            QVERIFY(!lanes[lane].firstNonFinite);
        }
    }

    void keepsWhatItHasWhenStopped() {
        const RunResults stopped = run(m_request, 3);
        QCOMPARE(stopped.end.value().outcome, Outcome::Stopped);
        QCOMPARE(stopped.scores.size(), 3U);
        QCOMPARE(stopped.scores[2].lanes[3].kl, m_results.scores[2].lanes[3].kl);
        QCOMPARE(stopped.stats[3].back().heads.front().sides[Keys].values, uint64_t{3} * ctx * tinyHeadDim);
    }

    void benchChecksWhatItTimes() {
        BenchRequest request;
        request.heads = {4, 2, 64};
        request.batches = {3};
        request.contexts = {100};
        request.formats = {"q4_0"};
        request.kernels = {"decode", "prefill"};
        request.device.device = "cpu";
        const std::atomic<bool> stop = false;
        Job job([](const Record&) {}, stop);
        const std::vector<BenchRow> rows = bench(request, job).rows;
        QCOMPARE(rows.size(), 2U);
        for (const BenchRow& row : rows) {
            QCOMPARE(row.bytes, 3.0 * 100 * 2 * sideCount * 36);
            QVERIFY(row.relativeError > 0 && row.relativeError < 0.005);
        }
    }
};

QTEST_APPLESS_MAIN(CompareTest)
#include "compare_test.moc"
