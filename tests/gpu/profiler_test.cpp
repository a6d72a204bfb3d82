#include <cuda_runtime_api.h>

#include <QTest>
#include <numeric>

#include "engine/jobs/bench_cache.h"
#include "engine/jobs/device.h"

using namespace kvscope;

// Graphs, and how CUPTI's records are tied to sections.
class ProfilerTest : public QObject {
    Q_OBJECT

    static constexpr int count = 1024;

    Backend& backend() const { return *m_device.backend; }

    void read(const DeviceArray<int32_t>& numbers) const {
        backend().readThrough(reinterpret_cast<std::byte*>(numbers.data()), count * sizeof(int32_t));
    }

    static std::vector<int32_t> countingFrom(int first) {
        std::vector<int32_t> numbers(count);
        std::iota(numbers.begin(), numbers.end(), first);
        return numbers;
    }

    Device m_device;

private Q_SLOTS:
    void initTestCase() {
        int devices = 0;
        const cudaError_t status = cudaGetDeviceCount(&devices);
        if (status != cudaSuccess) QSKIP(qPrintable(QString("There is no GPU: ") + cudaGetErrorString(status)));
        m_device = openDevice({.device = "cuda", .compute = ""});
    }

    void cleanupTestCase() { m_device = {}; }

    void aGraphKeepsItsUploadsAndRunsOnlyWhenLaunched() {
        DeviceArray<int32_t> numbers(backend(), count);
        std::vector<int32_t> host = countingFrom(1);
        const auto graph = backend().recordGraph([&] { numbers.upload(host); });
        QVERIFY(graph);
        std::ranges::fill(host, -1);
        QCOMPARE(numbers.download(0, count), std::vector<int32_t>(count));
        for (int launch = 0; launch < 2; ++launch) {
            numbers.upload(host);
            graph();
            QCOMPARE(numbers.download(0, count), countingFrom(1));
        }
    }

    void workThatDownloadsOrAllocatesRunsWithoutAGraph() {
        DeviceArray<int32_t> numbers(backend(), count);
        std::vector<int32_t> seen;
        QVERIFY(!backend().recordGraph([&] {
            numbers.upload(countingFrom(1));
            seen = numbers.download(0, count);
        }));
        QCOMPARE(seen, countingFrom(1));

        Buffer room = backend().allocate(count);
        for (const bool frees : {true, false}) {
            QVERIFY(!backend().recordGraph([&] {
                numbers.upload(countingFrom(frees ? 2 : 3));
                room = frees ? Buffer() : backend().allocate(count);
                read(numbers);
            }));
            QCOMPARE(numbers.download(0, count), countingFrom(frees ? 2 : 3));
        }
        QVERIFY(hasGraphs(backend()));
    }

    void aFailureInTheWorkEndsTheRecording() {
        QVERIFY_THROWS_EXCEPTION(std::logic_error,
                                 backend().recordGraph([] { throw std::logic_error("of the work"); }));
        QVERIFY(hasGraphs(backend()));
    }

    void aGraphOfAttentionComputesIt() {
        constexpr int ctx = 3000;
        constexpr LayerDescription layer{.queryHeads = 8, .kvHeads = 2, .headDim = 128};
        const BenchActivations activations(backend(), layer, Scalar::Bf16, ctx);
        for (const char* format : {"q8_0", "q4_0+expand"}) {
            const CacheShape shape = shapeCache(parseFormat(format), std::array{layer, layer}, Scalar::Bf16, 16, ctx);
            BenchCache cache(backend(), planCache(shape, {3, ctx, ctx, ctx}), activations, true);
            CacheObserver unobserved;
            cache.attend(1, 1, unobserved, warmingLayer);
            const auto graph = backend().recordGraph([&] { cache.attend(1, 1, unobserved); });
            QVERIFY(graph);
            graph();
            cache.attend(1, 1, unobserved, warmingLayer);
            graph();
            QVERIFY(cache.relativeError(1) < benchErrorLimit);
        }
    }

    void kernelsBelongToTheSectionThatLaunchedThem() {
        const DeviceArray<int32_t> numbers(backend(), count);
        const auto graph = backend().recordGraph([&] {
            for (int launch = 0; launch < 3; ++launch) read(numbers);
        });
        QVERIFY(graph);
        Sections sections(backend(), nullptr);
        sections.begin({});
        read(numbers);
        sections.end();
        graph();
        sections.begin({});
        graph();
        sections.begin({});
        graph();
        read(numbers);
        const Timeline timeline = sections.take().timeline;

        std::vector<int> owners;
        std::array<double, 3> sums{};
        for (const TimedKernel& kernel : timeline.kernels) {
            owners.push_back(kernel.section);
            if (kernel.section != TimedKernel::noSection) sums.at(kernel.section) += kernel.nanoseconds;
            QVERIFY2(kernel.name.starts_with("read") && !kernel.name.ends_with(')'), kernel.name.c_str());
            QVERIFY(kernel.startNanoseconds > 0 && kernel.nanoseconds > 0);
        }
        QCOMPARE(owners, (std::vector{0, -1, -1, -1, 1, 1, 1, 2, 2, 2, 2}));
        QCOMPARE(timeline.sectionNanoseconds, std::vector(sums.begin(), sums.end()));
        QCOMPARE(timeline.droppedRecords, 0U);
    }
};

QTEST_APPLESS_MAIN(ProfilerTest)
#include "profiler_test.moc"
