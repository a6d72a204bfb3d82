#include "kernels/cpu/host_memory.h"

#include <sys/resource.h>

#include <QScopeGuard>
#include <QTemporaryDir>
#include <QTest>
#include <fstream>
#include <map>

using namespace kvscope;

namespace {

size_t availableWith(std::map<std::string, std::string> files) {
    const QTemporaryDir folder;
    const std::filesystem::path root = folder.path().toStdString();
    files["proc/meminfo"] = "MemTotal:  9000 kB\nMemFree:  100 kB\nMemAvailable:  8000 kB\n";
    for (const auto& [path, text] : files) {
        std::filesystem::create_directories((root / path).parent_path());
        std::ofstream(root / path) << text;
    }
    return cpu::availableBytes(root);
}

}  // namespace

class HostMemoryTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void withoutLimitsItIsWhatTheSystemHasAvailable() {
        QCOMPARE(availableWith({{"proc/self/cgroup", "0::/job\n"}, {"sys/fs/cgroup/job/memory.max", "max\n"}}),
                 8000U * 1024);
    }

    void theTightestGroupAboveCountsWithoutItsCachedFiles() {
        QCOMPARE(availableWith({{"proc/self/cgroup", "0::/user/job\n"},
                                {"sys/fs/cgroup/user/memory.max", "5000\n"},
                                {"sys/fs/cgroup/user/memory.current", "4000\n"},
                                {"sys/fs/cgroup/user/memory.stat", "anon 3700\ninactive_file 100\nactive_file 200\n"},
                                {"sys/fs/cgroup/user/job/memory.max", "4000\n"},
                                {"sys/fs/cgroup/user/job/memory.current", "10\n"}}),
                 1300U);
    }

    void aContainerSeesItsVersion1GroupAtTheRoot() {
        QCOMPARE(availableWith({{"proc/self/cgroup", "5:cpu:/\n4:memory:/docker/abc\n"},
                                {"sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"},
                                {"sys/fs/cgroup/memory/memory.usage_in_bytes", "4000\n"},
                                {"sys/fs/cgroup/memory/memory.stat", "active_file 1\ntotal_active_file 500\n"}}),
                 1500U);
    }

    void aLimitOnTheAddressSpaceCountsAndIsEnforced() {
        rlimit before{};
        QCOMPARE(getrlimit(RLIMIT_AS, &before), 0);
        const auto restore = qScopeGuard([&] { setrlimit(RLIMIT_AS, &before); });
        const rlimit lowered{size_t{512} << 20, before.rlim_max};
        QCOMPARE(setrlimit(RLIMIT_AS, &lowered), 0);
        const size_t room = cpu::availableBytes();
        QVERIFY(room < lowered.rlim_cur);
        QVERIFY(cpu::allocateZeroed(room / 2) != nullptr);
        QVERIFY_THROWS_EXCEPTION(std::bad_alloc, cpu::allocateZeroed(lowered.rlim_cur));
    }
};

QTEST_APPLESS_MAIN(HostMemoryTest)
#include "host_memory_test.moc"
