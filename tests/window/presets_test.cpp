#include <QHeaderView>
#include <QLabel>
#include <QSettings>
#include <QTextBrowser>

#include "app/window/format_list.h"
#include "engine/format/presets.h"
#include "tests/unit/tiny_model.h"
#include "tests/window/driver.h"
#include "tests/window/plotted.h"

using namespace kvscope;
using namespace kvscope::testing;

// Engines' presets, typed formats and plans: picking them, and what the views say of their quirks.
class PresetsTest : public QObject {
    Q_OBJECT

    enum Lane : uint8_t { Bf16, Residual, Idle, Overflowing, Long };
    static constexpr auto residual = "kivi:2bit";
    static constexpr auto idle = "vllm-mlx:8bit+group=32";
    static constexpr auto overflowing = "fp8_e4m3+overflow+scale=0.001";
    static constexpr auto longName = "int4+rule=minmax+group=32+scale_type=bf16+rounding=away+sinks=4+k.centre+rotate";

    Workshop m_shop;

    Launch running(std::vector<std::string> formats) const {
        Launch launch = m_shop.launch(2);
        launch.request.formats = std::move(formats);
        launch.request.ctx = 80;
        launch.runAtOnce = true;
        return launch;
    }

    Launch quirks() const { return running({residual, idle, overflowing, longName}); }

    // The formats that the list shows in a group, be it open or not.
    static QStringList listed(Driver& user, const QString& groupName) {
        const auto& list = user.find<QTreeWidget>("formats");
        const QTreeWidgetItem* group =
            list.findItems(QRegularExpression::escape(groupName) + "( \\(.*)?", Qt::MatchRegularExpression).value(0);
        QStringList formats;
        for (int row = 0; group != nullptr && row < group->childCount(); ++row) {
            if (!group->child(row)->isHidden()) formats << group->child(row)->text(0);
        }
        return formats;
    }

    static QString findings(Driver& user) { return dynamic_cast<QTextBrowser&>(user.figure("findings")).toPlainText(); }

private slots:
    void initTestCase() { QCoreApplication::setOrganizationName("kvscope"); }
    void init() { QSettings().clear(); }

    void listsEveryPresetUnderItsEngineAndFilters() {
        Driver user({});
        for (const Preset& preset : presets()) {
            QVERIFY2(listed(user, preset.engine.c_str()).contains(preset.name.c_str()), preset.name.c_str());
        }
        user.type("formatFilter", "KIVI 4bit");
        QCOMPARE(listed(user, "kivi"), QStringList{"kivi:4bit"});
        QCOMPARE(listed(user, "vllm"), QStringList());
    }

    void explainsABadTypedFormatAndAddsNothing() {
        Driver user({});
        user.type("typedFormat", "q4_0+sinkss=4");
        QVERIFY(user.find<QLabel>("formatMessage").text().contains("'sinks'"));
        QTest::keyClick(&user.find<QWidget>("typedFormat"), Qt::Key_Return);
        QCOMPARE(listed(user, "your own"), QStringList());
    }

    void aTypedFormatIsSavedAsAPlanAndBothComeBack() {
        Launch launch = m_shop.launch(1);
        launch.request.formats = {};
        {
            Driver author(launch);
            author.type("typedFormat", "Q4_0 + sinks=4");
            QTest::keyClick(&author.find<QWidget>("typedFormat"), Qt::Key_Return);
            author.click("savePlan");
            author.pickFile(m_shop.path("Plan v1.2"));
        }
        Driver user(launch);
        QCOMPARE(listed(user, "your own"), (QStringList{"q4_0+sinks=4", "Plan v1.2.json"}));
        user.toggleFormat("q4_0+sinks=4");
        user.toggleFormat("Plan v1.2.json");
        user.press("run");
        QCOMPARE(user.settled(), ExitDone);
        const QStringList kl = user.column("KL (nats)");
        QVERIFY(kl.size() == 3 && kl[1].toDouble() > 0 && kl[1] == kl[2]);

        QTest::keyClick(&user.find<QWidget>("formats"), Qt::Key_Delete);
        Driver later(launch);
        QCOMPARE(listed(later, "your own"), QStringList{"q4_0+sinks=4"});
    }

    void chosenWeightsAddTheirLanesAndTheTableOfCosts() {
        Launch launch = m_shop.launch(1);
        launch.request.formats = {"q4_0"};
        Driver user(launch);
        user.choose("mlpWeights", "MLP: w4a16");
        user.press("run");
        QCOMPARE(user.settled(), ExitDone);
        QCOMPARE(user.column("KL (nats)").size(), 4);
        const QString both = user.cell("q4_0+mlp_weights=w4a16", "KL (nats)");
        QVERIFY(both != user.cell("q4_0", "KL (nats)"));
        QVERIFY(findings(user).contains("w4a16 in MLP") && findings(user).contains(both));
    }

    void aPlanFileSetsLayersApart() {
        writeFile(m_shop.path("layers.json").toStdString(), R"({"layers": {"1": "q4_0"}})");
        Launch launch = m_shop.launch(1);
        launch.request.formats = {};
        Driver user(launch);
        user.click("openPlan");
        user.pickFile(m_shop.path("layers.json"));
        user.shortcut("Ctrl+R");
        QCOMPARE(user.settled(), ExitDone);
        const auto map = plottedMaps(user.figure("overviewError")).value(0);
        QVERIFY(map.size() == tinyLayers && std::isnan(map[0][0]) && map[1][0] > 0 && std::isnan(map[2][0]));
    }

    void memoryCountsTheResidual() {
        Driver user(quirks());
        QCOMPARE(user.settled(), ExitDone);
        user.showView("Memory");
        const QString tooltip = hoverAt(user.figure("pool"), 0, {1, Residual});
        QVERIFY2(tooltip.contains(QRegularExpression("Unquantized: [1-9]")), qPrintable(tooltip));
        QVERIFY(user.cell(residual, "Held") != user.cell(residual, "Per token"));
    }

    void aLaneThatQuantizedNothingGetsNoVerdict() {
        Driver user(quirks());
        QCOMPARE(user.settled(), ExitDone);
        QCOMPARE(user.cell(idle, "Standing"), "quantized nothing");
        QCOMPARE(user.cell(idle, "#"), "");
        QCOMPARE(user.cell(idle, "KL (nats)"), "-");
        QVERIFY(findings(user).contains("longer context"));
        user.showView("Error");
        QVERIFY(std::isnan(plottedMaps(user.figure("headMap"))[Idle - 1][0][0]));
    }

    void anOverflowIsShownAndSparesTheOthers() {
        Driver alone(running({residual}));
        QCOMPARE(alone.settled(), ExitDone);
        Driver user(quirks());
        QCOMPARE(user.settled(), ExitDone);
        QCOMPARE(user.cell(overflowing, "Standing"), "fails in layer 0, head 0, K");
        QCOMPARE(user.cell(residual, "KL (nats)"), alone.cell(residual, "KL (nats)"));
        QVERIFY(findings(user).contains("NaN or infinity first appears in layer 0"));
        const auto maps = plottedMaps(user.figure("headMap"));
        QVERIFY(std::abs(maps[Residual - 1][2][1] / plottedMaps(alone.figure("headMap"))[0][2][1] - 1) < 1e-3);
    }

    void aLongNameLeavesRoomForTheFigures() {
        Driver user(quirks());
        QCOMPARE(user.settled(), ExitDone);
        const auto& table = dynamic_cast<QTreeView&>(user.figure("ranking"));
        QVERIFY(table.header()->length() <= table.viewport()->width());
        QCOMPARE(user.window().width(), 1366);
        QVERIFY(hoverAt(user.figure("pool"), 0, {1, Long}).contains(longName));
    }

    void saysWhichHeadsAreAllZero() {
        Launch launch = running({"q4_0"});
        launch.request.model = m_shop.path("zeroed").toStdString();
        writeTinyModel(launch.request.model, {{"layers.1.self_attn.v_proj", 0}});
        Driver user(launch);
        QCOMPARE(user.settled(), ExitDone);
        QVERIFY(user.cell("q4_0", "KL (nats)").toDouble() > 0);
        QVERIFY(findings(user).contains("all zero in 2 places, first in layer 1, head 0, V"));
    }

    void theAdviceForRoundingNoiseNamesBothSettings() {
        Driver user(running({"fp16", "fp32"}));
        QCOMPARE(user.settled(), ExitDone);
        QVERIFY(user.find<QLabel>("remarks").text().contains("set Compute to f32 and Reference to fp32"));
    }
};

QTEST_MAIN(PresetsTest)
#include "presets_test.moc"
