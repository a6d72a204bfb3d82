#include <QAction>
#include <QClipboard>
#include <QDockWidget>
#include <QLabel>
#include <QLineEdit>
#include <QMenu>
#include <QSettings>
#include <QTreeWidget>

#include "app/window/view_desk.h"
#include "engine/support/files.h"
#include "tests/window/driver.h"
#include "tests/window/plotted.h"

using namespace kvscope;
using namespace kvscope::testing;

// The Start view, the recording, and what the window remembers between starts.
class StartTest : public QObject {
    Q_OBJECT

    Workshop m_shop;

    static QString typed(Driver& user, const QString& field) { return user.find<QLineEdit>(field).text(); }
    static auto errorMaps(Driver& user) { return plottedMaps(user.figure("overviewError")); }

    [[nodiscard]] auto emptyHubCache() const {
        qputenv("HF_HUB_CACHE", m_shop.path("empty").toUtf8());
        return qScopeGuard([this] { qputenv("HF_HUB_CACHE", m_shop.path("hub").toUtf8()); });
    }

private slots:
    void initTestCase() { QCoreApplication::setOrganizationName("kvscope"); }
    void init() { QSettings().clear(); }

    void estimatesTheLatestSetUpAndSaysWhyOneWouldBeRefused() {
        Driver user(m_shop.launch(2));
        user.waitForText("estimate", "^Estimate: about [1-9].* and [1-9].*iB of memory$");
        user.waitForText("estimateDetail", "2 × 64 tokens");
        user.waitForText("devices", "cpu: .* free");
        for (const QString ctx : {"256", "512", "128"}) user.type("ctx", ctx);
        user.waitForText("estimateDetail", "2 × 128 tokens");

        user.type("model", m_shop.path("nowhere"));
        QTest::keyClick(&user.find<QWidget>("model"), Qt::Key_Return);
        user.waitForText("estimateDetail", "Cannot open the model folder.*nowhere");
        QCOMPARE(user.banner(), "");
    }

    void startsAnotherMachinesWorkerOnlyWhenAskedAndKeepsItsCommand() {
        // It notes its arguments, and the token ids that it is sent are not on its disk.
        const QString ids = m_shop.path("sent.json");
        const QString calls = m_shop.path("calls");
        const QString script = m_shop.script(
            "my gateway", QString("echo \"$*\" >>'%1'; rm -f '%2'; exec '%3' \"$2\"").arg(calls, ids, KVSCOPE_CLI));
        const QString target = '"' + script + '"';
        {
            Driver user(m_shop.launch(0));
            user.type("target", target);
            user.waitForText("estimateDetail", "^Check asks");
            QVERIFY(!QFile::exists(calls));
            user.click("checkTarget");
            user.waitForText("devices", "cpu: .* free");
            user.waitForText("estimate", "^Estimate: about");

            QVERIFY(QFile::copy(m_shop.tokens(), ids));
            user.drop({ids});
            user.click("runButton");
            user.waitForScores();
            user.press("stop");
            user.settled();
            QVERIFY(!QFile::exists(ids));
            QCOMPARE(user.window().selection().run()->results.end.value().outcome, Outcome::Stopped);
            QCOMPARE(contentsOf(calls), QByteArray("kvscope-cli worker\n").repeated(3));
        }
        Driver user(m_shop.launch(1));
        QCOMPARE(typed(user, "target"), "this machine");
        user.choose("on", target);
    }

    void namesWhatIsWrongWithAnotherMachinesWorker() {
        const QString versioned = QString("head -n1 | sed 's/\\(version.:.\\)%1/\\10.0/' | '%2' worker");
        for (const auto& [body, cause] :
             {std::pair<QString, QString>{versioned.arg(KVSCOPE_VERSION, KVSCOPE_CLI), "the window is 0.0."},
              {"echo Welcome; cat", "must print nothing"},
              {"exit 255", "cannot connect"},
              {"exit 127", "Install KVScope there"}}) {
            Launch launch = m_shop.launch(1);
            launch.target = m_shop.script("gateway", body).toStdString();
            Driver user(launch);
            user.click("runButton");
            QVERIFY(user.settled() != ExitDone);
            QVERIFY2(user.banner().contains(cause), qPrintable(user.banner()));
        }
    }

    void runsACachedModelAndOffersItAndItsRunAgain() {
        const QString cached = QString::fromUtf8(defaultModel.data());
        QList<QList<QList<double>>> measured;
        {
            Driver user(m_shop.launch(1));
            user.clickItem("models", cached);
            QCOMPARE(typed(user, "model"), cached);
            user.drop({m_shop.model()});
            user.click("runButton");
            QCOMPARE(user.settled(), ExitDone);
            QCOMPARE(user.window().desk().frontTab(), "Summary");
            measured = errorMaps(user);
            user.press("save");
            user.pickFile(m_shop.path("recent <i>.kvs"));
            user.waitForStatus("Wrote");
        }
        Driver user({});
        user.clickItem("models", QFileInfo(m_shop.model()).fileName());
        QCOMPARE(typed(user, "model"), m_shop.model());
        user.clickItem("runs", "recent <i>.kvs");
        QCOMPARE(user.settled(), ExitDone);
        QCOMPARE(measured.size(), 3);
        QCOMPARE(errorMaps(user), measured);
    }

    void sortsOutWhatIsDropped() {
        const QString plan = m_shop.path("plan.json");
        const QString text = m_shop.path("notes é.txt");
        writeFile(plan.toStdString(), R"({"layers": {"1": "q4_0"}})");
        writeFile(text.toStdString(), "Some words.");
        Launch launch = m_shop.launch(1);
        launch.request.model = defaultModel;
        Driver user(launch);
        user.drop({text});
        QCOMPARE(typed(user, "text"), text);
        const QString gguf = m_shop.path("small.GGUF");
        writeFile(gguf.toStdString(), "GGUF");
        user.drop({gguf});
        QCOMPARE(typed(user, "model"), gguf);
        user.drop({m_shop.model() + "/config.json", m_shop.tokens(), plan});
        user.shortcut("Ctrl+R");
        QCOMPARE(user.settled(), ExitDone);
        QVERIFY(user.find<QLabel>("subject").text().startsWith("modèle <b> on ids.json"));
        QCOMPARE(errorMaps(user).size(), 4);

        writeFile(m_shop.path("other.kvs").toStdString(), "not a run");
        user.drop({m_shop.path("other.kvs")});
        user.answer(QMessageBox::Discard);
        QCOMPARE(user.settled(), ExitBadInput);
        QCOMPARE(errorMaps(user).size(), 4);
    }

    void theCopiedCommandRepeatsTheRun() {
        const QString awkward = m_shop.path("it's $HOME; ids.json");
        QVERIFY(QFile::link(m_shop.tokens(), awkward));
        Driver user(m_shop.launch(2));
        user.type("text", awkward);
        user.click("copyCommandButton");
        const QString command = QGuiApplication::clipboard()->text();
        const QString script = "PATH=$1:$PATH; " + command + " --json \"$2\"";
        const Finished shell =
            runProgram("sh", {"-c", script, "sh", QFileInfo(KVSCOPE_CLI).path(), m_shop.path("shell.json")});
        QVERIFY2(shell.status == ExitDone, qPrintable(command + shell.errors));

        user.press("run");
        QCOMPARE(user.settled(), ExitDone);
        const double kl = jsonIn(m_shop.path("shell.json")).value("formats")[3]["quality"]["kl_mean"].toDouble();
        QVERIFY(kl > 0 && std::abs(user.cell("q4_0", "KL (nats)").toDouble() / kl - 1) < 0.01);
    }

    void opensTheRecordingWhereTheDefaultModelCannotBeHad_data() {
        QTest::addColumn<bool>("runAtOnce");
        QTest::newRow("started to run") << true;
        QTest::newRow("started plainly") << false;
    }

    void opensTheRecordingWhereTheDefaultModelCannotBeHad() {
        QFETCH(const bool, runAtOnce);
        const auto restore = emptyHubCache();
        Launch launch;
        launch.runAtOnce = runAtOnce;
        Driver user(launch);
        QCOMPARE(user.settled(), ExitDone);
        QVERIFY2(user.banner().contains("recorded run") && user.banner().contains("HF_HUB_OFFLINE"),
                 qPrintable(user.banner()));
        QVERIFY(user.window().windowTitle().contains("(recording)") && !user.window().isWindowModified());
        const auto maps = errorMaps(user);
        QCOMPARE(maps.size(), std::ssize(defaultFormats()));
        QVERIFY(maps[0].size() == 30 && maps[0][0][0] > 0);
        const RunResults& recording = user.window().selection().run()->results;
        QVERIFY(!recording.partial() && !recording.tensors.empty() && !recording.replies.empty() && recording.sweep);
    }

    void theRecordingNeverStandsInForResultsOrHidesBadInput() {
        const auto restore = emptyHubCache();
        Launch launch;
        launch.runAtOnce = true;
        Launch wantingJson = launch;
        wantingJson.jsonPath = m_shop.path("none.json").toStdString();
        Launch misspelt = launch;
        misspelt.request.formats = {"q8_9"};
        for (const Launch& each : {wantingJson, misspelt}) {
            Driver user(each);
            QCOMPARE(user.settled(), ExitBadInput);
            QVERIFY(!user.window().selection().run());
        }
        QVERIFY(!QFile::exists(m_shop.path("none.json")));
    }

    void aDockedViewFollowsTheSelectionAndComesBackAtTheNextStart() {
        int dockWidth = 0;
        {
            Driver user({});
            user.clickItem("runs", "Recorded run");
            QCOMPARE(user.settled(), ExitDone);
            user.showView("Scales");
            user.shortcut("Ctrl+D");
            user.showView("Error");
            const auto before = plottedCurves(user.figure("headScales"));
            clickAt(user.figure("headMap"), 0, {7, 1});
            QVERIFY(user.find<QWidget>("Scales").isVisible() && user.find<QWidget>("Error").isVisible());
            QVERIFY(!before.isEmpty() && plottedCurves(user.figure("headScales")) != before);
            QCOMPARE(user.window().width(), 1366);
            dockWidth = user.find<QWidget>("dockScales").width();
            user.showView("Start");
            QVERIFY(user.window().close());
        }
        Driver user({});
        const auto& dock = user.find<QDockWidget>("dockScales");
        QVERIFY(!dock.isVisible());
        user.showView("Error");
        QVERIFY(dock.isVisible());
        QCOMPARE(dock.width(), dockWidth);
        user.shortcut("Ctrl+Shift+R");
        QVERIFY(!user.window().findChild<QDockWidget*>("dockScales"));
        user.showView("Scales");
        user.press("dock");
        user.click("qt_dockwidget_closebutton");
        user.showView("Scales");
        QCOMPARE(user.window().desk().frontTab(), "Scales");
    }

    void everyCommandHasKeysOfItsOwn() {
        Driver user({});
        QSet<QKeySequence> taken;
        for (const QAction* title : user.window().menuWidget()->actions()) {
            for (const QAction* command : title->menu()->actions()) {
                if (command->isSeparator()) continue;
                QVERIFY2(!command->shortcut().isEmpty() && !taken.contains(command->shortcut()),
                         qPrintable(command->text()));
                taken << command->shortcut();
            }
        }
        QVERIFY(taken.size() > 30);
    }
};

QTEST_MAIN(StartTest)
#include "start_test.moc"
