#include "engine/jobs/compare.h"

#include <QTemporaryDir>
#include <QTest>

#include "engine/jobs/bench.h"
#include "engine/records/metrics.h"
#include "engine/records/summary.h"
#include "tests/unit/tiny_model.h"

using namespace kvscope;
using namespace kvscope::testing;

class CompareTest : public QObject {
    Q_OBJECT

    static constexpr int ctx = 40;
    static constexpr int windows = 5;

    RunResults run(const CompareRequest& request, int stopAtWindow = -1, const OtherGpus& gpus = {}) {
        RunResults results;
        std::atomic<bool> stop = false;
        const auto keep = [&](const Record& record) {
            results.add(record);
            const auto* tokens = std::get_if<WindowTokens>(&record);
            if (tokens != nullptr && tokens->window == stopAtWindow) stop = true;
        };
        Job job(keep, stop);
        compare(request, job, [&](const DeviceInfo& /*device*/) { return gpus; });
        return results;
    }

    std::vector<LaneSummary> lanesOf(std::vector<std::string> formats) {
        CompareRequest request = m_request;
        request.formats = std::move(formats);
        return summarize(run(request));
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

    void otherDevicesTakeAShardEach_data() {
        QTest::addColumn<QString>("worker");
        QTest::addColumn<QString>("note");
        QTest::newRow("they finish") << KVSCOPE_CLI << "GPU 7 scored a share of the windows.";
        QTest::newRow("they fail") << "false"
                                   << "GPU 7 failed, so the first one scored its windows. Its worker ended early.";
    }

    void otherDevicesTakeAShardEach() {
        QFETCH(const QString, worker);
        QFETCH(const QString, note);
        const RunResults shared = run(m_request, -1, {worker.toStdString(), {"4", "7"}});
        QVERIFY(!shared.partial() && shared.start.value().shard.isWhole());
        QVERIFY(std::ranges::contains(shared.start.value().notes, note.toStdString()));
        QCOMPARE(std::ssize(shared.scores), windows);
        for (int window = 0; window < windows; ++window)
            QCOMPARE(shared.scores[window].lanes.back().kl, m_results.scores[window].lanes.back().kl);
        QCOMPARE(shared.stats.back().back().heads.back().sides[Values].values, uint64_t{windows} * ctx * tinyHeadDim);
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

    void countsRawPagesThatAreFreeAsAllocated() {
        CompareRequest request = m_request;
        request.formats = {"q4_0+raw=prompts"};
        const RunResults results = run(request);
        const int64_t rawBytesPerToken = int64_t{2} * tinyHeadDim * tinyLayers * tinyKvHeads * sideCount;
        const int64_t rawPool = roundUp(ctx, defaultPageTokens) * rawBytesPerToken;
        for (const MemoryUse& use : results.memory.at(1))
            QCOMPARE(allocatedBytes(use), allocatedBytes(m_results.memory[3].back()) + rawPool);
    }

    // The tiny model's config names no type, which means bf16.
    void takesTheModelsTypeFromItsConfigUnlessAllIsF32() {
        CompareRequest request = m_request;
        request.formats = {"mlx:4bit+group=32", "model"};
        const RunStart usual = run(request).start.value();
        QCOMPARE(usual.lanes[1].bitsPerValue, 5.0);
        QCOMPARE(usual.lanes[2].bitsPerValue, 16.0);
        QVERIFY(usual.notes.empty());
        request.reference = "fp32";
        const RunStart exact = run(request).start.value();
        QCOMPARE(exact.lanes[1].bitsPerValue, 6.0);
        QVERIFY(exact.notes.at(0).ends_with(": mlx:4bit+group=32, model."));
    }

    // The last scored token is the 39th.
    void ranksOnlyLanesWhoseCodesAScoredTokenReads() {
        const std::vector<LaneSummary> lanes =
            lanesOf({"q4_0+start=38", "q4_0+start=39", "q4_0+start=40", "q4_0+when=blocks+residual=40", "q4_0+sinks=39",
                     "q4_0+residual=30+sinks=8"});
        QVERIFY(lanes.at(1).rank > 0);
        for (const LaneSummary& lane : std::span(lanes).subspan(2))
            QVERIFY2(lane.quantizedNothing(), lane.name.c_str());
    }

    void leavesSinksOutOfItsCounts() {
        for (const LaneSummary& lane :
             lanesOf({"q4_0+sinks=4", "q4_0+sinks=4+raw=prompts+k.when=blocks+k.residual=8"})) {
            const uint64_t tokens = lane.lane == 0 ? ctx : ctx - 4;
            QCOMPARE(countOf(lane.pooled, &SideStats::values),
                     tokens * windows * tinyHeadDim * tinyKvHeads * tinyLayers * sideCount);
        }
    }

    void holdsAFetchedPrefixUnquantized() {
        const LaneSummary lane = lanesOf({"vllm-mlx:4bit+group=32+start=16"}).at(1);
        QCOMPARE(lane.standing, Standing::Ranked);
        QCOMPARE(lane.memory.value().codeBytes, 0);
        QVERIFY(lane.compression <= 1);
    }

    // A first call of one token leaves many later queries beyond its range.
    void theAttentionErrorShowsSaturatedQueries() {
        const std::string format = "f32+q.element=e4m3+q.scale=first";
        const std::vector<LaneSummary> lanes = lanesOf({format, format + "+chunk=1"});
        QVERIFY(lanes.at(2).pooled.attentionError.noise > 1.5 * lanes.at(1).pooled.attentionError.noise);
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
