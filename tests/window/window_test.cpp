#include <QAction>
#include <QLabel>
#include <QProcess>
#include <csignal>

#include "tests/window/driver.h"
#include "tests/window/plotted.h"

using namespace kvscope;
using namespace kvscope::testing;

// Running, stopping, files and failures, with the real worker.
class WindowTest : public QObject {
    Q_OBJECT

    static constexpr int endless = 0;

    Workshop m_shop;

    // The real worker, after it has said which process it is.
    QString traceableWorker() const {
        QFile::remove(m_shop.path("traceable.pid"));
        return m_shop.script("traceable",
                             "echo $$ >> \"$0.pid\"; echo 'about to run' >&2; exec '" KVSCOPE_CLI "' \"$@\"");
    }

    // The one that lives, or 0.
    int workerProcess() const {
        for (const QByteArray& line : contentsOf(m_shop.path("traceable.pid")).split('\n')) {
            if (line.toInt() > 1 && kill(line.toInt(), 0) == 0) return line.toInt();
        }
        return 0;
    }

    void signalWorker(int signal) const {
        QVERIFY(workerProcess() > 1);
        QCOMPARE(kill(workerProcess(), signal), 0);
    }

    static auto errorMaps(Driver& user) { return plottedMaps(user.figure("overviewError")); }

    static void runToTheEnd(Driver& user) {
        user.press("run");
        QCOMPARE(user.settled(), ExitDone);
    }

private slots:
    void runsWhatIsSetUpByHand() {
        Driver user({});
        QVERIFY(!user.find<QAction>("save").isEnabled() && !user.find<QAction>("stop").isEnabled());
        user.type("model", m_shop.model());
        user.type("text", m_shop.tokens());
        user.choose("textKind", "Token ids (JSON array)");
        user.type("ctx", "48");
        user.type("windows", "2");
        user.choose("device", "cpu");
        for (const QString name : {"fp8_e4m3", "int8_per_token_head", "q5_0", "q4_1"}) user.toggleFormat(name);
        user.choose("formatK", "fp16");
        user.choose("formatV", "q5_1");
        user.click("addFormat");
        user.shortcut("Ctrl+R");
        QCOMPARE(user.settled(), ExitDone);

        QCOMPARE(user.find<QLabel>("subject").text(), "modèle <b> on ids.json, 2 × 48 tokens");
        QCOMPARE(user.find<QLabel>("subject").textFormat(), Qt::PlainText);
        QStringList formats = user.column("Format");
        formats.sort();
        QCOMPARE(formats, (QStringList{"bf16", "k=fp16,v=q5_1", "q4_0", "q4_1", "q8_0"}));
        QCOMPARE(user.cell("k=fp16,v=q5_1", "Bits").toDouble(), (16 + 6) / 2.0);
        QCOMPARE(errorMaps(user).size(), 4);
    }

    void plotsWhileItRunsAndKeepsThatWhenStopped() {
        Driver user(m_shop.launch(endless));
        user.press("run");
        user.waitForScores();
        waitUntil([&] { return user.find<QLabel>("status").text().endsWith(" left"); }, "the time left");
        QVERIFY(!user.find<QAction>("run").isEnabled());
        const auto early = errorMaps(user);
        QCOMPARE(early.size(), 3);
        waitUntil([&] { return errorMaps(user) != early; }, "the plot to move");

        user.press("stop");
        QCOMPARE(user.settled(), ExitFailed);
        user.waitForStatus("Stopped");
        QCOMPARE(user.banner(), "");
        QVERIFY(user.find<QLabel>("subject").text().contains("partial"));
        QVERIFY(errorMaps(user)[2][0][0] > 0);
        QVERIFY(user.find<QAction>("run").isEnabled());
    }

    void killsAWorkerThatDoesNotStop() {
        Driver user(m_shop.launch(endless), traceableWorker());
        user.press("run");
        user.waitForScores();
        signalWorker(SIGSTOP);
        user.press("stop");
        user.waitForStatus("Stopped");
        QCOMPARE(errorMaps(user).size(), 3);
    }

    void outlivesAKilledWorker() {
        Driver user(m_shop.launch(endless), traceableWorker());
        user.press("run");
        user.waitForScores();
        signalWorker(SIGKILL);
        QCOMPARE(user.settled(), ExitFailed);
        QVERIFY2(user.banner().contains("signal 9") && user.banner().contains("about to run"),
                 qPrintable(user.banner()));
        QVERIFY(errorMaps(user)[2][0][0] > 0);

        user.press("export");
        user.pickFile(m_shop.path("killed.json"));
        user.waitForStatus("Wrote");
        QVERIFY(jsonIn(m_shop.path("killed.json"))["partial"].toBool());

        user.type("windows", "1");
        user.press("run");
        user.answer(QMessageBox::Discard);
        QCOMPARE(user.settled(), ExitDone);
        QCOMPARE(user.banner(), "");
    }

    void resumesAfterACutLinkToTheSameFigures() {
        Driver undisturbed(m_shop.launch(12));
        runToTheEnd(undisturbed);
        const RunResults& whole = undisturbed.window().selection().run()->results;

        // Only the first comparison's output breaks off.
        Driver user(m_shop.launch(12), m_shop.script("cutOnce", R"(read -r line
            case $line in *'"kind"'*|*'"resumed_windows"'*) tenths=10;; *) tenths=8;; esac
            { printf '%s\n' "$line"; cat; } | {
                ')" KVSCOPE_CLI R"(' "$@" >"$0.$$"
                head -c $(($(wc -c <"$0.$$") * tenths / 10)) "$0.$$"
                kill $$
            })"));
        user.press("run");
        QCOMPARE(user.settled(), ExitFailed);
        const size_t scored = user.window().selection().run()->results.scores.size();
        QVERIFY2(scored > 2 && scored < 12, qPrintable(QString::number(scored)));
        user.click("bannerOffer");
        QCOMPARE(user.settled(), ExitDone);
        QCOMPARE(user.column("95% interval"), undisturbed.column("95% interval"));
        const auto storedKeys = [](const RunResults& run) { return run.stats[3].back().heads[0].sides[Keys].values; };
        QCOMPARE(storedKeys(user.window().selection().run()->results), storedKeys(whole));
        QVERIFY(user.window().isWindowModified() && !user.find<QAction>("resume").isEnabled());
    }

    void recoversTheRunOfAKilledWindow() {
        Launch launch;
        launch.safetyFolder = m_shop.path("data/kvscope/unsaved");
        const auto copies = [&] { return QDir(launch.safetyFolder).entryInfoList({"*.kvs"}); };
        qputenv("XDG_DATA_HOME", m_shop.path("data").toUtf8());
        QProcess doomed;
        doomed.start(KVSCOPE_WINDOW, m_shop.options(1 << 20) << "--run");
        waitUntil([&] { return !copies().isEmpty() && copies().first().size() > 400'000; }, "the safety copy");
        QVERIFY(!Driver(launch).find<QAction>("recover").isEnabled());
        doomed.kill();
        doomed.waitForFinished();

        Driver user(launch);
        QVERIFY2(user.banner().contains("not saved"), qPrintable(user.banner()));
        user.click("bannerOffer");
        user.waitForStatus("Recovered");
        QVERIFY(errorMaps(user)[2][0][0] > 0 && user.find<QLabel>("subject").text().contains("partial"));
        QVERIFY(user.window().isWindowModified() && user.find<QAction>("resume").isEnabled());
        user.press("save");
        user.pickFile(m_shop.path("recovered.kvs"));
        user.waitForStatus("Wrote");
        waitUntil([&] { return copies().isEmpty(); }, "the safety copy to go");
    }

    void saysWhyAWorkerGaveNothing_data() {
        QTest::addColumn<QString>("worker");
        QTest::addColumn<QString>("cause");
        QTest::newRow("missing") << m_shop.path("absent") << "Cannot start";
        QTest::newRow("exits") << m_shop.script("exits", "echo 'no libfoo' >&2; exit 7") << "status 7.*no libfoo";
        QTest::newRow("babbles") << m_shop.script("babbles", "echo 'Welcome to this computer'; exec cat")
                                 << "cannot be read";
    }

    void saysWhyAWorkerGaveNothing() {
        QFETCH(const QString, worker);
        QFETCH(const QString, cause);
        Driver user(m_shop.launch(1), worker);
        user.press("run");
        QCOMPARE(user.settled(), ExitFailed);
        QVERIFY2(user.banner().contains(QRegularExpression(cause)), qPrintable(user.banner()));
    }

    void keepsTheLastResultWhenInputIsRefused() {
        Driver user(m_shop.launch(2));
        runToTheEnd(user);
        const auto before = errorMaps(user);
        user.type("text", m_shop.path("nowhere.json"));
        user.press("run");
        user.answer(QMessageBox::Discard);
        QCOMPARE(user.settled(), ExitBadInput);
        QVERIFY2(user.banner().contains("nowhere.json"), qPrintable(user.banner()));

        user.press("open");
        user.pickFile(m_shop.tokens());
        user.answer(QMessageBox::Discard);
        QCOMPARE(user.settled(), ExitBadInput);
        QVERIFY2(user.banner().contains("ids.json"), qPrintable(user.banner()));
        QCOMPARE(errorMaps(user), before);
        QVERIFY(user.window().isWindowModified());
    }

    void reopensWhatItSaved_data() {
        QTest::addColumn<bool>("withText");
        QTest::newRow("with") << true;
        QTest::newRow("without") << false;
    }

    void reopensWhatItSaved() {
        QFETCH(const bool, withText);
        const QString name = m_shop.path(QString("é v1.2 ") + QTest::currentDataTag());
        Driver author(m_shop.launch(2));
        runToTheEnd(author);
        author.shortcut("Ctrl+S");
        QVERIFY(author.fileDialog().findChild<QLabel*>("textNotice")->text().contains("holds the text"));
        if (!withText) QTest::keyClick(author.fileDialog().findChild<QWidget*>("leaveTextOut"), Qt::Key_Space);
        author.pickFile(name);
        author.waitForStatus("Wrote");
        QCOMPARE(author.window().isWindowModified(), !withText);
        QCOMPARE(openRun((name + ".kvs").toStdString()).tokens.size(), withText ? 2U : 0U);

        Driver reader({}, m_shop.path("absent"));
        reader.press("open");
        reader.pickFile(name + ".kvs");
        QCOMPARE(reader.settled(), ExitDone);
        QCOMPARE(errorMaps(reader).size(), 3);
        QCOMPARE(errorMaps(reader), errorMaps(author));
        QCOMPARE(reader.column("95% interval"), author.column("95% interval"));
    }

    void asksBeforeAnUnsavedRunGoes() {
        Driver user(m_shop.launch(1));
        runToTheEnd(user);
        user.press("run");
        user.answer(QMessageBox::Cancel);
        QVERIFY(user.find<QAction>("run").isEnabled());
        user.shortcut("Ctrl+Q");
        user.answer(QMessageBox::Save);
        QTest::keyClick(&user.fileDialog(), Qt::Key_Escape);
        QVERIFY(user.window().isVisible());

        user.shortcut("Ctrl+Q");
        user.answer(QMessageBox::Save);
        user.pickFile(m_shop.path("closing.kvs"));
        waitUntil([&] { return !user.window().isVisible(); }, "the window to close");
        QVERIFY(!openRun(m_shop.path("closing.kvs").toStdString()).partial());
    }

    void closingMidRunAsksAndEndsTheWorker() {
        {
            Driver user(m_shop.launch(endless), traceableWorker());
            user.press("run");
            user.waitForScores();
            user.shortcut("Ctrl+Q");
            user.answer(QMessageBox::Discard);
            waitUntil([&] { return !user.window().isVisible(); }, "the window to close");
        }
        QCOMPARE(workerProcess(), 0);
    }

    void aSecondRunLeavesTheFirstOnesFiles() {
        Launch launch = m_shop.launch(1);
        launch.runAtOnce = true;
        launch.runPath = m_shop.path("first.kvs").toStdString();
        launch.jsonPath = m_shop.path("first.json").toStdString();
        Driver user(launch);
        QCOMPARE(user.settled(), ExitDone);
        QVERIFY(!user.window().isWindowModified());
        const QByteArray json = contentsOf(m_shop.path("first.json"));
        QVERIFY(json.contains("q4_0"));
        user.type("windows", "2");
        runToTheEnd(user);
        QVERIFY(user.window().isWindowModified());
        QCOMPARE(openRun(launch.runPath).scores.size(), 1U);
        QCOMPARE(contentsOf(m_shop.path("first.json")), json);
    }

    void aRunThatScoredNothingLeavesAnEarlierFile() {
        Launch launch = m_shop.launch(1);
        launch.runAtOnce = true;
        launch.runPath = m_shop.path("earlier.kvs").toStdString();
        writeFile(launch.runPath, "earlier");
        // Its output breaks off after the run's start.
        Driver user(launch, m_shop.script("cut", "'" KVSCOPE_CLI "' \"$@\" | head -c 1500"));
        QCOMPARE(user.settled(), ExitFailed);
        QCOMPARE(user.cell("q4_0", "Standing"), "not scored");
        QCOMPARE(contentsOf(m_shop.path("earlier.kvs")), "earlier");
        QVERIFY(user.window().isWindowModified());
    }

    void screenshotsEveryViewAndExitsLikeTheCli() {
        const QStringList shoot{"--screenshot", m_shop.path("shots/new"), "--size", "1366x768", "--theme", "dark"};
        const QByteArray settings = contentsOf(m_shop.path("settings/kvscope/kvscope.conf"));
        QCOMPARE(runProgram(KVSCOPE_WINDOW, m_shop.options(2) + shoot).status, ExitDone);
        QCOMPARE(contentsOf(m_shop.path("settings/kvscope/kvscope.conf")), settings);
        const QDir folder(shoot[1]);
        QCOMPARE(folder.entryList(QDir::Files),
                 (QStringList{"error.png", "kernels.png", "memory.png", "overview.png", "recall.png", "scales.png",
                              "start.png", "summary.png", "tensor.png", "tokens.png", "tune.png"}));
        const QImage error(folder.filePath("error.png"));
        QCOMPARE(error.size(), QSize(1366, 768));
        QVERIFY(error.pixelColor(1365, 767).lightness() < 100 && error != QImage(folder.filePath("scales.png")));

        const Finished refused =
            runProgram(KVSCOPE_WINDOW, m_shop.options(2) + shoot + QStringList{"--format", "q8_9"});
        QCOMPARE(refused.status, ExitBadInput);
        QVERIFY2(refused.errors.contains("q8_0"), qPrintable(refused.errors));
        QCOMPARE(runProgram(KVSCOPE_WINDOW, shoot + QStringList{m_shop.path("absent.kvs")}).status, ExitBadInput);
        QCOMPARE(runProgram(KVSCOPE_WINDOW, {"--size", "1366"}).status, ExitBadInput);
        QCOMPARE(runProgram(KVSCOPE_WINDOW, {"some.kvs", "--ctx", "64"}).status, ExitBadInput);
        for (const QString& path : {QString(), m_shop.model() + "/config.json"}) {
            QCOMPARE(runProgram(KVSCOPE_WINDOW, m_shop.options(2) + shoot + QStringList{"--json", path}).status,
                     ExitBadInput);
        }
        QCOMPARE(QImage(folder.filePath("error.png")), error);
    }
};

QTEST_MAIN(WindowTest)
#include "window_test.moc"
