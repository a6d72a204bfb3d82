#include "kernels/cpu/cpu_backend.h"

#include <hwy/targets.h>

#include <QTest>

#include "tests/unit/backend_suite/backend_suite.h"

// Runs the back ends' suite on each SIMD target that this processor has.
class CpuBackendTest : public kvscope::testing::BackendSuite {
    Q_OBJECT

protected:
    kvscope::Backend& backend() override { return *m_backend; }

private Q_SLOTS:
    void initTestCase_data() {
        QTest::addColumn<qint64>("target");
        QTest::addColumn<int>("threads");
        // Work is cut by the number of threads, so that differs too.
        int threads = 2;
        for (const qint64 target : hwy::SupportedAndGeneratedTargets()) {
            QTest::newRow(hwy::TargetName(target)) << target << threads;
            threads = threads % 3 + 1;
        }
    }

    void init() {
        QFETCH_GLOBAL(qint64, target);
        QFETCH_GLOBAL(int, threads);
        hwy::SetSupportedTargetsForTest(target);
        m_backend = kvscope::openCpuBackend(threads);
    }

private:
    std::unique_ptr<kvscope::Backend> m_backend;
};

QTEST_APPLESS_MAIN(CpuBackendTest)
#include "cpu_backend_test.moc"
