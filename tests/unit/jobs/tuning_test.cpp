#include <QTemporaryDir>
#include <QTest>
#include <ranges>

#include "engine/jobs/corpus.h"
#include "engine/jobs/serve.h"
#include "engine/jobs/window_walk.h"
#include "engine/records/record_codec.h"
#include "tests/unit/tiny_model.h"

using namespace kvscope;
using namespace kvscope::testing;

namespace {

constexpr int ctx = 96;

class EnteredLayers : public StepObserver {
public:
    void enter(int lane, int layer) override { byLane[lane].push_back(layer); }

    std::map<int, std::vector<int>> byLane;
};

std::vector<float> valuesIn(Backend& backend, Rows rows) {
    std::vector<float> values(static_cast<size_t>(rows.count) * rows.width);
    backend.download(values.data(), rows.data, std::span(values).size_bytes());
    return values;
}

}  // namespace

class TuningTest : public QObject {
    Q_OBJECT

    // Both the request and its records go through their encodings, as they do with a worker.
    void ask(const WorkerRequest& request, RunResults& run) {
        Job job([&](const Record& record) { m_last.push_back(decodeRecord(encodeRecord(record)).value()); }, m_stop);
        m_last.clear();
        const RunEnd end = serve(decodeWorkerRequest(encodeWorkerRequest(request)), job);
        QVERIFY2(end.outcome == Outcome::Finished, end.message.c_str());
        for (const Record& record : m_last) run.add(record);
    }

    QTemporaryDir m_room;
    CompareRequest m_request;
    std::atomic<bool> m_stop = false;
    Job m_quiet{[](const Record& /*record*/) {}, m_stop};
    std::vector<Record> m_last;

private Q_SLOTS:
    void initTestCase() {
        m_request.model = m_room.filePath("model").toStdString();
        m_request.tokensPath = m_room.filePath("ids.json").toStdString();
        m_request.formats = {"q8_0", "q4_0+skip=0"};
        m_request.ctx = ctx;
        m_request.device = {.device = "cpu", .compute = "f32", .threads = 1};
        writeTinyModel(m_request.model, {{"layers.1.self_attn.v_proj", 1000}});
        writeTokens(m_request.tokensPath, 4 * ctx);
    }

    void findsTheLayersThatALaneShares() {
        const ModelSetup setup(m_quiet, m_request.model, parseLanes("bf16", {}), m_request.device);
        const auto shared = [&](const char* name, const char* reference = "bf16") {
            return sharedLayers(setup.shapeOf(parseFormat(name), ctx), setup.shapeOf(parseFormat(reference), ctx));
        };
        QCOMPARE(shared("q4_0+skip=1"), 0);
        QCOMPARE(shared("q4_0+skip=0,1"), 2);
        QCOMPARE(shared("q4_0+skip=0,1", "fp32"), 0);
        QCOMPARE(shared("q4_0+skip=0+chunk=16"), 1);
        QCOMPARE(shared("model"), tinyLayers);
        QCOMPARE(shared("e4m3+scale=first+skip=2", "e4m3+scale=first"), 2);
        QCOMPARE(shared("e4m3+scale=first+chunk=16", "e4m3+scale=first"), 0);
    }

    void aLaneNeedsNoCacheInThoseLayers() {
        ModelSetup setup(m_quiet, m_request.model, parseLanes("bf16", {"q4_0+sinks=4+skip=0"}), m_request.device);
        const Model model = setup.loadModel();
        const CacheShape whole = setup.shapeOf(setup.formats().back(), ctx);
        ForwardPass pass(
            setup.backend(), model,
            planPass(model.description(), {setup.shapeOf(setup.formats().front(), ctx), whole.from(1), whole},
                     windowDemand(ctx), Scalar::F32, setup.backend().info()));
        EnteredLayers entered;
        pass.step({{windowFeed(pass.restart(), ctx, ctx)}, Corpus(m_request, ctx, setup).window(0)}, 0, entered);
        QCOMPARE(entered.byLane[1], (std::vector{1, 2}));
        QCOMPARE(entered.byLane[2], (std::vector{0, 1, 2}));

        const Rows rows = pass.logits(ctx - 1, 1);
        std::array<std::array<float, tinyVocabulary>, 3> logits{};
        setup.backend().download(logits.data(), rows.data, sizeof logits);
        const auto near = [](float one, float other) { return std::abs(one - other) < 1e-4F; };
        QVERIFY(std::ranges::equal(logits[1], logits[2], near));
        QVERIFY(!std::ranges::equal(logits[1], logits[0], near));
    }

    void lanesShareAPromptThatTheyReadUnquantized_data() {
        QTest::addColumn<QString>("format");
        QTest::addColumn<int>("firstStep");
        for (const char* name : {"mlx:4bit+group=32", "transformers:fp8", "kivi:2bit", "q4_0+raw=prompts"})
            QTest::newRow(name) << name << ctx / 2;
        for (const char* name : {"q4_0", "vllm:fp8", "q4_0+raw=prompts+rotate=32", "fp16"})
            QTest::newRow(name) << name << ctx;
    }

    void lanesShareAPromptThatTheyReadUnquantized() {
        QFETCH(const QString, format);
        QFETCH(const int, firstStep);
        ModelSetup setup(m_quiet, m_request.model, parseLanes("fp32", {format.toStdString(), "q8_0"}),
                         m_request.device);
        const Model model = setup.loadModel();
        const std::vector<int32_t> tokens = Corpus(m_request, ctx, setup).window(0);
        ForwardPass pass(setup.backend(), model, setup.plan(windowDemand(ctx)));
        StepObserver unobserved;
        const LaneStep whole{{windowFeed(pass.restart(), ctx, ctx)}, tokens};
        QCOMPARE(pass.stepTokensOf(whole.feeds.front()), firstStep);
        pass.stepApart(std::vector(3, whole), unobserved);
        const std::vector<float> apart = valuesIn(setup.backend(), pass.logits(ctx - 2, 1));

        std::vector<float> together;
        const auto keepLast = [&](Rows /*logits*/, Range positions) {
            together = valuesIn(setup.backend(), pass.logits(positions.end - 1 - firstStep % ctx, 1));
        };
        walkWindow(pass, tokens, {.seeLogits = keepLast}, m_quiet, {});
        // Rounding can flip a code, so the measure is what the format itself changes.
        double bySharing = 0;
        double byFormat = 0;
        for (int token = 0; token < tinyVocabulary; ++token) {
            bySharing += std::abs(together.at(tinyVocabulary + token) - apart[tinyVocabulary + token]);
            byFormat += std::abs(apart[token] - apart[tinyVocabulary + token]);
        }
        QCOMPARE_LT(bySharing, 1e-3 * byFormat);
    }

    void keepsAsManyLayersAsFit() {
        const WeightSizes sizes{100, {10, 10, 10, 30, 10, 10, 10}};
        QCOMPARE(sizes.residentLayersIn(190), 7);
        QCOMPARE(sizes.residentLayersIn(189), 4);
        QCOMPARE(sizes.heldWith(4), size_t{180});
        QCOMPARE(sizes.residentLayersIn(175), 1);
        QCOMPARE(sizes.least(), size_t{160});
    }

    void streamedLayersGiveTheSameLogits() {
        const ModelSetup setup(m_quiet, m_request.model, parseLanes("bf16", {"q4_0"}), m_request.device);
        const auto logitsWith = [&](int residentLayers) {
            const Model model(setup.backend(), openCheckpoint(m_request.model, setup.description()), residentLayers,
                              [](double) {});
            ForwardPass pass(setup.backend(), model, setup.plan({1, ctx, ctx / 2, ctx / 3}));
            std::vector<float> all;
            const auto keep = [&](Rows logits, Range /*positions*/) {
                all.append_range(valuesIn(setup.backend(), logits));
            };
            walkWindow(pass, std::views::iota(0, ctx) | std::ranges::to<std::vector>(), {.seeLogits = keep}, m_quiet,
                       {});
            return all;
        };
        const std::vector<float> resident = logitsWith(tinyLayers);
        QCOMPARE(std::ssize(resident), 2 * scoredCount(ctx) * tinyVocabulary);
        for (int layers = 0; layers < tinyLayers; ++layers) QVERIFY(logitsWith(layers) == resident);
    }

    void formatsThatDoNotFitTogetherTakeTurns() {
        ModelSetup setup(m_quiet, m_request.model, parseLanes("bf16", {}), m_request.device);
        const Model model = setup.loadModel();
        const std::vector formats(7, parseFormat("q4_0"));
        std::vector<size_t> groups;
        inGroupsThatFit(
            {setup, model, m_quiet}, formats, [](auto group) { return group.size() > 2 ? INFINITY : 0; },
            [&](auto group, ProgressSpan /*progress*/) { groups.push_back(group.size()); });
        QCOMPARE(groups, (std::vector<size_t>{2, 2, 2, 1}));
    }

    void aWorkerAddsAnAttributionAndATuningToARun() {
        RunResults run;
        ask(m_request, run);
        ask(attributionRequest(run, {2}, 2), run);
        QVERIFY(run.attributionOf(1) == nullptr);
        const Attribution& attribution = run.attributions.at(0);
        QCOMPARE(attribution.lane, 2);
        QCOMPARE(attribution.positions, 2 * scoredCount(ctx));
        QVERIFY(attribution.shareOf(0) < 1e-6 && attribution.shareOf(1) > 0.5);

        ask(tuneRequest(run, {.engine = "llama.cpp", .memoryOf = "q5_0"}), run);
        const Tuning& tuning = run.tuning.value();
        QCOMPARE(tuning.confirmPositions, 2 * scoredCount(ctx));
        QVERIFY(tuning.flags.starts_with("-ctk") && tuning.choices.front().bitsPerValue <= 5.5);
    }

    void aWorkerAuditsAndCalibrates() {
        const auto auditOf = [&](const CompareRequest& request) {
            RunResults none;
            ask(AuditRequest{request, true}, none);
            return std::get<ScaleAudit>(m_last.at(m_last.size() - 2));
        };
        const ScaleFinding finding = auditOf(m_request).findings.at(0);
        QVERIFY(finding.kind == ScaleFinding::Kind::Saturation && finding.side == Values && finding.layer == 1);

        CompareRequest mended = m_request;
        mended.model = m_room.filePath("mended").toStdString();
        RunResults none;
        ask(CalibrateRequest{m_request, mended.model}, none);
        QVERIFY(auditOf(mended).findings.empty());
    }
};

QTEST_GUILESS_MAIN(TuningTest)
#include "tuning_test.moc"
