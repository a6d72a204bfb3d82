#include <cuda_runtime_api.h>

#include <QTest>

#include "engine/jobs/bench_cache.h"
#include "engine/jobs/device.h"
#include "tests/unit/backend_suite/attention_case.h"
#include "tests/unit/backend_suite/backend_suite.h"

using namespace kvscope;

namespace {

// Events in the default stream wait for the back end's stream, and it waits for them.
class Event {
public:
    Event() { cudaEventCreate(&m_event); }
    Event(const Event&) = delete;
    Event& operator=(const Event&) = delete;
    ~Event() { cudaEventDestroy(m_event); }

    void record() const { cudaEventRecord(m_event); }

    double nanosecondsSince(const Event& earlier) const {
        float milliseconds = NAN;
        cudaEventSynchronize(m_event);
        cudaEventElapsedTime(&milliseconds, earlier.m_event, m_event);
        return 1e6 * milliseconds;
    }

private:
    cudaEvent_t m_event = nullptr;
};

constexpr LayerDescription llamaLayer{.queryHeads = 32, .kvHeads = 8, .headDim = 128};

CachePlan planFor(std::string_view format, int batch, int ctx) {
    return planCache(
        shapeCache(parseFormat(format), std::array{llamaLayer, llamaLayer}, Scalar::Bf16, fullTileTokens, ctx),
        {batch, ctx, ctx, ctx});
}

}  // namespace

// The back ends' suite on the GPU, and what only a GPU can show.
class CudaBackendTest : public testing::BackendSuite {
    Q_OBJECT

protected:
    Backend& backend() override { return *m_device.backend; }

private Q_SLOTS:
    void initTestCase() {
        int devices = 0;
        const cudaError_t status = cudaGetDeviceCount(&devices);
        if (status != cudaSuccess) QSKIP(qPrintable(QString("There is no GPU: ") + cudaGetErrorString(status)));
        m_device = openDevice({.device = "cuda", .compute = ""});
    }

    void cleanupTestCase() { m_device = {}; }

    void storesManyTokens_data() { testing::addFormatRows(); }

    // Enough to fill the device, which takes longer runs of channels then.
    void storesManyTokens() {
        QFETCH(testing::TestFormat, format);
        constexpr int heads = 3;
        std::mt19937 engine(std::hash<std::string>()(format.name()));
        const std::array headDims{40, 64, 96, 128, 192, 512};
        int headDim = 0;
        while (headDim == 0 || !format.fits(headDim)) headDim = headDims[engine() % headDims.size()];
        const int count = 600'000 / (heads * headDim);
        const Scalar type = testing::computeTypes[engine() % 2];
        testing::ReferenceCache expected(format, heads, headDim, 16, divideUp(count, 16),
                                         {.headScales = engine() % 2 == 0}, engine);
        const testing::SideTables tokens = testing::awkwardTokens(count, heads * headDim, type, engine);
        const std::vector<int32_t> slots = testing::shuffledNumbers(count, engine);
        const testing::DeviceCache cache(backend(), expected);
        backend().store(cache.view(), testing::DeviceTokens(backend(), type, tokens, slots).view());
        expected.store(tokens, slots);
        QVERIFY(cache.download() == expected.bytes());
    }

    void attendsOverLongSequences_data() { testing::addFormatRows(); }

    // Long enough for many splits.
    void attendsOverLongSequences() {
        QFETCH(testing::TestFormat, format);
        verifyOnTensorCores(format, {1, 4, 128, 32, 0, 1, {3001, 0, 777}});
    }

    void attendsOverTheLongestSequences_data() {
        QTest::addColumn<QString>("format");
        QTest::addColumn<double>("valueMean");
        for (const char* name :
             {"bf16", "fp8_e4m3", "int8_per_token_head", "q8_0", "q4_1", "vllm:int4_per_token_head"}) {
            QTest::addRow("%s", name) << QString(name) << 0.0;
            QTest::addRow("%s, values about 3", name) << QString(name) << 3.0;
        }
    }

    void attendsOverTheLongestSequences() {
        QFETCH(QString, format);
        QFETCH(double, valueMean);
        testing::AttentionShape shape{1, 4, 64, 16, 0, 1, {131072}};
        shape.valueMean = valueMean;
        verifyOnTensorCores(testing::TestFormat::named(format.toStdString()), shape);
    }

    void attendsInAPoolAbove4Gb() {
        constexpr int batch = 300;  // 4.7 GiB in each of the two layers
        constexpr int ctx = 4099;
        const BenchActivations activations(backend(), llamaLayer, Scalar::Bf16, ctx);
        const CachePlan plan = planFor("bf16", batch, ctx);
        QVERIFY(plan.bytes() > size_t{9} << 30);
        BenchCache cache(backend(), plan, activations);
        CacheObserver unobserved;
        for (const int queries : {1, 13}) {
            cache.attend(queries, 1, unobserved);
            KV_VERIFY_BELOW(cache.relativeError(queries), 0.005);
        }
    }

    void cuptiAgreesWithEventsOnLongKernels() {
        constexpr int tokens = 16384;
        const BenchActivations activations(backend(), llamaLayer, Scalar::Bf16, tokens);
        BenchCache cache(backend(), planFor("q8_0", 1, tokens), activations);
        CacheObserver unobserved;
        const auto attend = [&] { cache.attend(tokens, 1, unobserved); };
        // Section n launches n kernels, and one between sections belongs to none. That one also keeps the device busy
        // while the host launches, which events would otherwise count.
        constexpr size_t sections = 3;
        const std::array<Event, sections> starts;
        const std::array<Event, sections> ends;
        for (size_t section = 0; section < sections; ++section) {
            backend().beginSection();
            backend().endSection();
            attend();
            starts[section].record();
            backend().beginSection();
            for (size_t launch = 0; launch <= section; ++launch) attend();
            backend().endSection();
            ends[section].record();
        }
        const std::vector<double> times = backend().takeSectionTimes();
        for (size_t section = 0; section < sections; ++section) {
            QVERIFY(std::isnan(times.at(2 * section)));
            const double byEvents = ends[section].nanosecondsSince(starts[section]);
            qInfo("CUPTI %.1f us, events %.1f us", times.at(2 * section + 1) / 1000, byEvents / 1000);
            KV_VERIFY_BELOW(std::abs(times.at(2 * section + 1) / byEvents - 1), 0.01);
        }
    }

    void survivesAnAllocationThatDoesNotFit() {
        QVERIFY_THROWS_EXCEPTION(std::bad_alloc, backend().allocate(2 * backend().freeBytes()));
        const DeviceArray<int32_t> small(backend(), 4);
        backend().readThrough(reinterpret_cast<std::byte*>(small.data()), 16);
        QCOMPARE(small.download(0, 4), std::vector<int32_t>(4));
    }

private:
    void verifyOnTensorCores(const testing::TestFormat& format, const testing::AttentionShape& shape) {
        std::mt19937 engine(1);
        testing::AttentionCase each(format, shape, engine);
        const testing::Attended expected = each.expected();
        const testing::Attended actual = each.attendOn(backend(), Scalar::Bf16, Scalar::F32);
        KV_VERIFY_BELOW(testing::worstRowError(actual.output, expected.output), 0.005);
        KV_VERIFY_BELOW(testing::worstDifference(actual.logWeights.floats(), expected.logWeights), 0.001);
    }

    Device m_device;
};

QTEST_APPLESS_MAIN(CudaBackendTest)
#include "cuda_backend_test.moc"
