#include "engine/jobs/capacity.h"

#include <QTest>

#include "engine/cache/kv_cache.h"
#include "engine/cache/workspace.h"
#include "engine/jobs/device.h"
#include "tests/unit/refusal.h"

using namespace kvscope;

namespace {

constexpr int64_t mebibyte = 1 << 20;

Capacity capacityOf(const CapacityRequest& request) {
    const std::atomic<bool> stop = false;
    Job job([](const Record&) {}, stop);
    return capacity(request, job);
}

CapacityRequest shaped(int layers, std::vector<int> heads, int64_t memoryBytes, std::vector<std::string> formats) {
    CapacityRequest request;
    request.layers = layers;
    request.heads = std::move(heads);
    request.memoryBytes = memoryBytes;
    request.utilization = 1;
    request.formats = std::move(formats);
    return request;
}

// Brings one token of zeros to each sequence.
void step(KvCache& cache, std::span<const Sequence> sequences) {
    std::vector<Feed> feeds;
    for (const Sequence sequence : sequences) feeds.push_back({.sequence = sequence, .tokens = 1});
    cache.beginStep(feeds);
    CacheObserver nobody;
    const std::vector<CacheLayer>& layers = cache.plan().shape.layers;
    const int width = layers.front().shape.kvHeads * layers.front().shape.headDim;
    std::vector<float> zeros(sequences.size() * width);
    const Rows rows{reinterpret_cast<std::byte*>(zeros.data()), Scalar::F32, static_cast<int>(sequences.size()), width,
                    width};
    for (int layer = 0; layer < std::ssize(layers); ++layer) cache.runLayer(layer, {{rows, rows}, {}, {}, {}}, nobody);
    cache.endStep();
}

}  // namespace

class CapacityTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    // In this shape a bf16 page of 256 tokens takes 14 MiB.
    void givesTheKnownPoints() {
        CapacityRequest request = shaped(28, {28, 4, 128}, 2996 * mebibyte, {"bf16", "fp8_e4m3"});
        request.pageTokens = 256;
        const Capacity gpu = capacityOf(request);
        QCOMPARE(pageBytesOf(gpu.formats[0].plan.shape.codeLayouts()), size_t{14} * mebibyte);
        QCOMPARE(gpu.formats[0].plan.codePages, 214);
        QCOMPARE(gpu.formats[1].plan.codePages, 428);
        QCOMPARE(gpu.formats[1].use.tokens, 428 * 256);
        QCOMPARE(gpu.formats[1].sequences, 428 * 256 / 4096);
    }

    void chargesNoResidualToAFormatThatKeepsNone() {
        const Capacity gpu = capacityOf(shaped(28, {28, 4, 128}, 2996 * mebibyte,
                                               {"diffulex:fp8_e4m3+page=256", "vllm:fp8+page=256", "mlx:4bit",
                                                "vllm:turboquant_4bit_nc", "transformers:fp8"}));
        QCOMPARE(gpu.formats[0].plan.codePages, 428);
        QCOMPARE(gpu.formats[1].plan.codePages, 428);
        for (const FormatCapacity& format : gpu.formats) QCOMPARE(format.use.residualBytes, 0);
    }

    void isWhatARealCacheAllocatesAndHolds_data() {
        QTest::addColumn<QString>("format");
        for (const Preset& preset : presets()) QTest::newRow(preset.name.c_str()) << preset.name.c_str();
        for (const char* typed : {"q4_0+sinks=4+centre+skip=0", "int3+residual=20+page=7", "q5_1+token_major"}) {
            QTest::newRow(typed) << typed;
        }
    }

    void isWhatARealCacheAllocatesAndHolds() {
        QFETCH(QString, format);
        CapacityRequest request = shaped(2, {2, 1, 64}, 500'000, {format.toStdString()});
        request.ctx = 150;
        const FormatCapacity answer = capacityOf(request).formats.front();
        const PoolUse& said = answer.use;
        const Device device = openDevice({.device = "cpu", .compute = "f32", .threads = 1});
        Workspace workspace(*device.backend);
        // The token of a call under way is not the answer's concern.
        CachePlan plan = answer.plan;
        plan.rawPages += answer.sequences;
        const auto passingBytes = static_cast<int64_t>(pageBytesOf(plan.shape.rawLayouts())) * answer.sequences;
        KvCache cache(*device.backend, plan, workspace, {});

        QVERIFY(answer.sequences > 0);
        std::vector<Sequence> sequences(answer.sequences);
        for (Sequence& sequence : sequences) sequence = cache.open();
        int64_t mostResidualBytes = 0;
        for (int token = 0; token < request.ctx; ++token) {
            step(cache, sequences);
            mostResidualBytes = std::max(mostResidualBytes, cache.use().residualBytes);
        }
        // A window takes one more page if it starts late in one, which depends on the prompt.
        QVERIFY(said.residualBytes >= mostResidualBytes);
        QVERIFY(said.residualBytes <= mostResidualBytes + (mostResidualBytes > 0 ? passingBytes : 0));
        const PoolUse held = cache.use();
        const int64_t total = said.codeBytes + said.scaleBytes + said.paddingBytes + said.residualBytes;
        QCOMPARE(held.codeBytes + held.scaleBytes + held.paddingBytes + held.residualBytes + held.unfilledBytes +
                     held.freeBytes,
                 total + passingBytes);
        const auto sharedScales = static_cast<int64_t>(plan.shape.sharedScaleBytes());
        QVERIFY(total - sharedScales <= request.memoryBytes);

        CacheDemand oneMore = answer.plan.demand;
        ++oneMore.sequences;
        QVERIFY(std::cmp_greater(planCache(plan.shape, oneMore).bytes(), request.memoryBytes + sharedScales));
    }

    void theLastTokenFitsAndTheNextIsRefused() {
        for (const char* format : {"q5_1", "vllm:fp8", "vllm:int4_per_token_head+token_major"}) {
            const FormatCapacity answer = capacityOf(shaped(2, {2, 1, 64}, 50'000, {format})).formats.front();
            const Device device = openDevice({.device = "cpu", .compute = "f32", .threads = 1});
            Workspace workspace(*device.backend);
            KvCache cache(*device.backend, answer.plan, workspace, {});
            const std::array sequence{cache.open()};
            for (int token = 0; token < answer.use.tokens; ++token) step(cache, sequence);
            QVERIFY_THROWS_EXCEPTION(CacheFull, step(cache, sequence));
            const PoolUse held = cache.use();
            QCOMPARE(answer.sequences, 0);
            QCOMPARE(held.codeBytes, answer.use.codeBytes);
            QCOMPARE(held.scaleBytes, answer.use.scaleBytes);
            QCOMPARE(held.paddingBytes, answer.use.paddingBytes);
        }
    }

    // Scales inside the page keep the smaller from dividing the larger.
    void pagesAreUnifiedOnlyAcrossKindsOfLayer() {
        const auto pageSizes = [](const char* format, int firstWindow) {
            const std::array layers{LayerDescription{8, 8, 128, firstWindow}, LayerDescription{8, 2, 256}};
            const auto layouts = shapeCache(parseFormat(format), layers, Scalar::Bf16, 16, 64).codeLayouts();
            return std::vector{layouts[0].pageBytes(), layouts[1].pageBytes()};
        };
        using Sizes = std::vector<size_t>;
        QCOMPARE(pageSizes("vllm:int8_per_token_head", 32), (Sizes{33792, 33792}));
        QCOMPARE(pageSizes("vllm:int8_per_token_head", 0), (Sizes{33792, 16640}));
        QCOMPARE(pageSizes("vllm:fp8", 32), (Sizes{32768, 16384}));
    }

    void skippedLayersDoNotPadTheOthers() {
        const Capacity gpu = capacityOf(shaped(32, {32, 8, 128}, 1024 * mebibyte, {"vllm:turboquant_4bit_nc"}));
        const std::vector<PageLayout> layouts = gpu.formats.front().plan.shape.codeLayouts();
        QCOMPARE(pageBytesOf(layouts), size_t{16} * 8 * (4 * 512 + 28 * 134));
    }

    void kvHeadsAreCopiedWhereRanksOutnumberThem() {
        CapacityRequest request = shaped(4, {32, 4, 128}, 64 * mebibyte, {"bf16"});
        const auto tokensWith = [&](int ranks) {
            request.ranks = ranks;
            return capacityOf(request).formats.front().use.tokens;
        };
        QCOMPARE(tokensWith(1), 8192);
        QCOMPARE(tokensWith(4), 4 * 8192);
        QCOMPARE(tokensWith(16), 4 * 8192);
        QVERIFY(refusalOf([&] { tokensWith(3); }).contains("--tp 3"));
    }
};

QTEST_APPLESS_MAIN(CapacityTest)
#include "capacity_test.moc"
