#include <QAbstractItemModelTester>
#include <QAction>
#include <QClipboard>
#include <QJsonArray>
#include <QLabel>
#include <QSpinBox>
#include <QTreeView>
#include <numeric>
#include <random>

#include "tests/window/driver.h"
#include "tests/window/plotted.h"
#include "views/folding.h"
#include "views/ticks.h"

using namespace kvscope;
using namespace kvscope::testing;

// What the views plot of one run that the command line recorded, against its records and its JSON.
class ViewsTest : public QObject {
    Q_OBJECT

    enum Lane : uint8_t { Bf16, Fp8, Q8, Q4, LaneCount };
    static constexpr int windows = 3;
    static constexpr int layers = 3;
    static constexpr int heads = 2;
    static constexpr int valuesPerToken = layers * 2 * heads * 32;

    Workshop m_shop;
    RunResults m_records;
    QJsonArray m_reported;

    Launch opening(const QString& name = "run.kvs") const {
        Launch launch;
        launch.openPath = m_shop.path(name).toStdString();
        return launch;
    }

    static void open(Driver& user, const QString& view) {
        QCOMPARE(user.settled(), ExitDone);
        user.showView(view);
    }

    static bool near(double actual, double expected, double tolerance = 1e-6) {
        return std::abs(actual - expected) <= tolerance * std::abs(expected);
    }

    static double finiteSum(const QList<double>& values) {
        return std::accumulate(values.begin(), values.end(), 0.0,
                               [](double sum, double value) { return std::isnan(value) ? sum : sum + value; });
    }

    double reportedKl(int lane) const { return m_reported[lane]["quality"]["kl_mean"].toDouble(); }

private slots:
    void initTestCase() {
        const QStringList outputs{"--out", m_shop.path("run.kvs"), "--json", m_shop.path("cli.json")};
        QCOMPARE(runProgram(KVSCOPE_CLI, QStringList{"compare"} + m_shop.options(windows) + outputs).status, ExitDone);
        m_records = openRun(opening().openPath);
        m_reported = jsonIn(m_shop.path("cli.json"))["formats"].toArray();
    }

    void tableAndExportAgreeWithTheCli() {
        Driver user(opening());
        auto& table = user.find<QTreeView>("ranking");
        const QAbstractItemModelTester tester(table.model());
        open(user, "Overview");
        QCOMPARE(user.column("Format"), (QStringList{"bf16", "q8_0", "fp8_e4m3", "q4_0"}));
        QVERIFY(near(user.cell("q4_0", "KL (nats)").toDouble(), reportedKl(Q4), 5e-3));
        QTest::keySequence(&table, QKeySequence::Copy);
        QVERIFY(QGuiApplication::clipboard()->text().contains("\tq4_0\t4.50\t"));

        user.shortcut("Ctrl+E");
        user.pickFile(m_shop.path("window.json"));
        user.waitForStatus("Wrote");
        QCOMPARE(contentsOf(m_shop.path("window.json")), contentsOf(m_shop.path("cli.json")));
    }

    void errorMapShowsTheChosenMetricOfEachHead() {
        Driver user(opening());
        open(user, "Error");
        const auto errors = plottedMaps(user.find<QWidget>("headMap"));
        user.choose("metric", "SQNR of V");
        const auto decibels = plottedMaps(user.find<QWidget>("headMap"));
        QCOMPARE(errors.size(), LaneCount - 1);
        for (int index = 0; index < errors.size() * layers * heads; ++index) {
            const int map = index / (layers * heads);
            const int layer = index / heads % layers;
            const int head = index % heads;
            const HeadStats& stats = m_records.stats[map + 1][layer].heads[head];
            const ErrorSums& values = stats.sides[Values].error;
            QVERIFY(near(errors[map][layer][head],
                         100 * std::sqrt(stats.attentionError.noise / stats.attentionError.signal)));
            QVERIFY(near(decibels[map][layer][head], 10 * std::log10(values.signal / values.noise)));
        }
    }

    void klCurvesAverageToTheReportedMean() {
        Driver user(opening());
        open(user, "Error");
        const auto curves = plottedCurves(user.find<QWidget>("klByPosition"));
        for (const Lane lane : {Fp8, Q8, Q4}) {
            const QList<QPointF>& points = curves.value(lane - 1);
            QCOMPARE(points.size(), 31);
            const QPointF mean = std::accumulate(points.begin(), points.end(), QPointF()) / 31;
            QCOMPARE(mean.x(), (32 + 62) / 2.0);
            QVERIFY(near(mean.y(), reportedKl(lane), 1e-4));
        }
        QCOMPARE(curves.back().front().y(), m_records.noiseFloor.value_or(NoiseFloor{}).kl);
    }

    void scalesLieWhereTheArithmeticPutsThem() {
        Driver user(opening());
        open(user, "Scales");
        const auto maps = plottedMaps(user.find<QWidget>("scaleMaps"));
        QCOMPARE(maps.size(), LaneCount);
        QCOMPARE(maps[Q8].size(), layers * heads);
        for (const QList<double>& head : maps[Q8]) QVERIFY(near(finiteSum(head), 100));
        for (const QList<double>& head : maps[Fp8]) QVERIFY(near(finiteSum(head), 100, 0.01));

        // A group's largest value is 127 of q8_0's steps and 8 of q4_0's. The casts share the first curve.
        const auto meanLog = [&](int curve) {
            double sum = 0;
            const auto curves = plottedCurves(user.find<QWidget>("headScales"));
            for (const QPointF point : curves.value(curve)) sum += std::log(point.x()) * point.y() / 100;
            return sum;
        };
        const double keys = meanLog(1);
        QVERIFY(near(std::exp(meanLog(2) - keys), 127.0 / 8, 0.05));
        user.choose("side", "V");
        QVERIFY(meanLog(1) != keys);
    }

    void memoryShowsEachFormatsBytes() {
        Driver user(opening());
        open(user, "Memory");
        const QList<QList<double>> perToken{
            {valuesPerToken * 2}, {valuesPerToken}, {valuesPerToken * 8.5 / 8}, {valuesPerToken * 4.5 / 8}};
        QCOMPARE(plottedBars(user.find<QWidget>("bytesPerToken")), perToken);
        constexpr double kibibytes = 64.0 * valuesPerToken / 1024;
        QCOMPARE(plottedBars(user.find<QWidget>("pool"))[Q4], (QList<double>{kibibytes / 2, kibibytes / 32 * 2}));
        QCOMPARE(plottedCurves(user.find<QWidget>("growth"))[Bf16].back(), QPointF(64, 2 * kibibytes));
    }

    void kernelsShowTimesAgainstTheCeiling() {
        Driver user(opening());
        open(user, "Kernels");
        KernelTime sum;
        for (const KernelTime& time : m_records.kernels[Q4]) {
            if (time.kernel != "decode") continue;
            sum.nanoseconds += time.nanoseconds;
            sum.ceilingNanoseconds += time.ceilingNanoseconds;
            sum.bytes += time.bytes;
        }
        QVERIFY(near(plottedBars(user.find<QWidget>("kernelTime"))[Q4][0], sum.nanoseconds / 1000 / windows / layers));
        QVERIFY(near(plottedBars(user.find<QWidget>("kernelRate"))[Q4][0], sum.bytes / sum.nanoseconds));
        QVERIFY(near(plottedMarks(user.find<QWidget>("kernelRate")).value(Q4), sum.bytes / sum.ceilingNanoseconds));
        QCOMPARE(plottedCurves(user.find<QWidget>("kernelWindows"))[Q4].size(), windows);
        const QString footnote = user.find<QWidget>("Kernels").findChild<QLabel*>("footnote")->text();
        QVERIFY(footnote.contains("steady clock") && footnote.contains("KVScope's kernels"));
        user.choose("kernel", "Quantize and store");
        QVERIFY(plottedMarks(user.find<QWidget>("kernelRate")).isEmpty());
    }

    void oneSelectionServesAllViews() {
        Driver user(opening());
        open(user, "Error");
        clickAt(user.find<QWidget>("headMap"), 0, {2, Q4 - 1 + 0.2});
        auto& table = user.find<QTreeView>("ranking");
        QCOMPARE(table.currentIndex().siblingAtColumn(1).data(), "q4_0");
        QCOMPARE(user.find<QSpinBox>("layer").value(), 2);
        QCOMPARE(user.find<QSpinBox>("head").value(), 1);
        user.shortcut("Ctrl+2");
        QCOMPARE(plottedMarks(user.find<QWidget>("scaleMaps")), QList<double>(LaneCount, 2.25));
        QTest::keyClick(&user.find<QWidget>("layer"), Qt::Key_Down);
        QCOMPARE(plottedMarks(user.find<QWidget>("scaleMaps")), QList<double>(LaneCount, 1.25));
    }

    void hoverGivesValuesAndKeepsNamesPlain() {
        RunResults renamed = m_records;
        if (renamed.start) renamed.start->lanes[Q4].name = "<i>q4";
        saveRun(opening("renamed.kvs").openPath, renamed, TextInRun::LeftOut);
        Driver user(opening("renamed.kvs"));
        open(user, "Memory");
        const QString tooltip = hoverAt(user.find<QWidget>("pool"), 0, {5, Q4});
        QVERIFY2(tooltip.contains("&lt;i&gt;q4") && tooltip.contains("Codes: 12.0 KiB"), qPrintable(tooltip));
    }

    void marksAHeadThatIsNotFinite() {
        RunResults broken = m_records;
        broken.stats[Q8][1].heads[0].attentionError.noise = NAN;
        saveRun(opening("broken.kvs").openPath, broken, TextInRun::LeftOut);
        Driver user(opening("broken.kvs"));
        open(user, "Error");
        const auto maps = plottedMaps(user.find<QWidget>("headMap"));
        QCOMPARE(maps.size(), LaneCount);
        const auto& alarms = maps[Q8];
        QVERIFY(std::isfinite(alarms[1][0]) && std::isnan(alarms[1][1]) && std::isnan(alarms[0][0]));
        QVERIFY(hoverAt(user.find<QWidget>("headMap"), 0, {1, Q8 - 1 - 0.2}).contains("q8_0: not finite"));
    }

    void opensARunCutAnywhere() {
        const QByteArray whole = contentsOf(m_shop.path("run.kvs"));
        for (qsizetype size = 600; size < whole.size(); size *= 2) {
            QVERIFY(QFile::copy(m_shop.path("run.kvs"), m_shop.path("cut.kvs")));
            QVERIFY(QFile::resize(m_shop.path("cut.kvs"), size));
            Driver user(opening("cut.kvs"));
            open(user, "Overview");
            for (const QString view : {"Scales", "Error", "Faults", "Memory", "Kernels"}) user.showView(view);
            QVERIFY(user.banner().contains("did not reach its end"));
            QVERIFY(QFile::remove(m_shop.path("cut.kvs")));
        }
    }

    void plotsFollowThePalette() {
        Driver user(opening());
        open(user, "Error");
        const auto groundAfter = [&](const QString& theme) {
            user.find<QAction>(theme).trigger();
            QTest::qWait(0);
            QTest::qWait(0);
            return user.find<QWidget>("headMap").grab().toImage().pixelColor(1, 1).lightness();
        };
        QVERIFY(groundAfter("themeDark") < 60);
        QVERIFY(groundAfter("themeLight") > 200);
    }

    void foldingKeepsAnOutlierInItsPlace() {
        for (int column = 0; column < 640; column += 71) {
            HeatMap heat({0, 1}, {0, 1}, 640, 8);
            std::ranges::fill(heat.cells, 5);
            heat.at(column, 7) = 9;
            heat.at(column, 0) = 1;
            QCOMPARE(foldedTo(heat, 64, 3).at(column / 10, 2), 9);
            heat.lowIsExtreme = true;
            QCOMPARE(foldedTo(heat, 64, 3).at(column / 10, 0), 1);
        }
    }

    void everyAxisCoversItsDataAndHasTicks() {
        std::mt19937 random(1);
        std::uniform_real_distribution<double> exponent(-12, 12);
        for (int trial = 0; trial < 500; ++trial) {
            Range range;
            for (int value = 0; value <= trial % 3; ++value) range.include(std::pow(10, exponent(random)));
            const PlotAxis axis = axisOver({}, range, trial % 2 == 0 ? Spacing::Logarithmic : Spacing::Linear);
            QVERIFY(shareAlong(axis, range.low) > -1e-6 && shareAlong(axis, range.high) < 1 + 1e-6);
            const Ticks ticks = ticksOf(axis, 5);
            QVERIFY(!ticks.isEmpty() && ticks.size() <= 7);
        }
    }
};

QTEST_MAIN(ViewsTest)
#include "views_test.moc"
