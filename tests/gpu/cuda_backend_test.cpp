#include <cuda_runtime_api.h>

#include <QTest>

#include "engine/jobs/bench_cache.h"
#include "engine/jobs/device.h"
#include "tests/unit/backend_suite/backend_suite.h"
#include "tests/unit/backend_suite/reference_cache.h"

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

}  // namespace

// The back ends' suite on the GPU, and what only a GPU can show.
class CudaBackendTest : public testing::BackendSuite {
    Q_OBJECT

protected:
    Backend& backend() override { return *m_device.backend; }

private Q_SLOTS:
    void initTestCase() {
        int devices = 0;
        if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) QSKIP("There is no GPU.");
        m_device = openDevice({.device = "cuda", .compute = ""});
    }

    void cleanupTestCase() { m_device = {}; }

    void attendsOverLongSequences_data() { testing::addFormatRows(); }

    // Long enough for many splits, and for each warp to go around its ring and its list of pages.
    void attendsOverLongSequences() {
        QFETCH(QString, format);
        const LayerDescription layer{.queryHeads = 16, .kvHeads = 4, .headDim = 128};
        const BenchActivations activations(backend(), layer, Scalar::Bf16, 2048);
        const PageLayout layout = layoutOf(parseFormat(format.toStdString()), layer.kvHeads, layer.headDim, 32);
        for (const auto& [batch, ctx, queries] : {std::array{1, 20001, 1}, {130, 2500, 1}, {1, 3000, 2048}}) {
            BenchCache cache(backend(), layer, layout, activations, batch, ctx);
            const AttentionCall call = cache.attention(queries);
            backend().attend(call);
            KV_VERIFY_BELOW(cache.relativeError(call), 0.005);
        }
    }

    void cuptiAgreesWithEventsOnLongKernels() {
        const LayerDescription layer{.queryHeads = 32, .kvHeads = 8, .headDim = 128};
        constexpr int tokens = 16384;
        const BenchActivations activations(backend(), layer, Scalar::Bf16, tokens);
        BenchCache cache(backend(), layer, layoutOf(parseFormat("q8_0"), 8, 128, 16), activations, 1, tokens);
        const AttentionCall call = cache.attention(tokens);
        // Section n launches n kernels, and one between sections belongs to none. That one also keeps the device busy
        // while the host launches, which events would otherwise count.
        constexpr size_t sections = 3;
        const std::array<Event, sections> starts;
        const std::array<Event, sections> ends;
        for (size_t section = 0; section < sections; ++section) {
            backend().beginSection();
            backend().endSection();
            backend().attend(call);
            starts[section].record();
            backend().beginSection();
            for (size_t launch = 0; launch <= section; ++launch) backend().attend(call);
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
    Device m_device;
};

QTEST_APPLESS_MAIN(CudaBackendTest)
#include "cuda_backend_test.moc"
