#include "tests/unit/backend_suite/backend_suite.h"
#include "tests/unit/backend_suite/test_rows.h"

namespace kvscope::testing {

void BackendSuite::allocatesZeroedAlignedMemory() {
    for (const size_t bytes : {1, 100, 3 << 20}) {
        for (int round = 0; round < 2; ++round) {  // the second may get the memory that the first dirtied
            DeviceArray<uint8_t> memory(backend(), bytes);
            QCOMPARE(reinterpret_cast<uintptr_t>(memory.data()) % 64, 0U);
            QVERIFY(memory.download(0, bytes) == std::vector<uint8_t>(bytes));
            memory.upload(std::vector<uint8_t>(bytes, 0xa5));
        }
    }
    QVERIFY(backend().freeBytes() > 0);
    QVERIFY(backend().info().preferredRows > 0);
    QVERIFY(backend().info().cacheBytes > 0);
}

void BackendSuite::copiesWithinItsMemory() {
    const DeviceArray<int32_t> from(backend(), std::vector<int32_t>{1, 2, 3, 4, 5});
    const DeviceArray<int32_t> to(backend(), 5);
    backend().copy(to.data() + 1, from.data() + 2, 3 * sizeof(int32_t));
    QCOMPARE(to.download(0, 5), (std::vector<int32_t>{0, 3, 4, 5, 0}));
}

void BackendSuite::timesEachSection() {
    const std::vector<size_t> sizes{16, 4112, (1 << 20) + 48};
    const DeviceArray<std::byte> memory(backend(), sizes.back());
    for (const size_t bytes : sizes) {
        backend().beginSection();
        backend().readThrough(memory.data(), bytes);
        backend().endSection();
    }
    const std::vector<double> times = backend().takeSectionTimes();
    QCOMPARE(times.size(), sizes.size());
    for (const double nanoseconds : times) QVERIFY(nanoseconds > 0);
    QVERIFY(backend().takeSectionTimes().empty());
}

}  // namespace kvscope::testing
