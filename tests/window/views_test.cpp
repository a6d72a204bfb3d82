#include <QAbstractItemModelTester>
#include <QAction>
#include <QApplication>
#include <QClipboard>
#include <QComboBox>
#include <QJsonArray>
#include <QLabel>
#include <QMenu>
#include <QScrollBar>
#include <QSpinBox>
#include <QTextBrowser>
#include <QTreeView>
#include <QXmlStreamReader>
#include <numeric>
#include <random>
#include <ranges>

#include "tests/unit/tiny_model.h"
#include "tests/window/driver.h"
#include "tests/window/plotted.h"
#include "views/figure_widget.h"
#include "views/folding.h"
#include "views/style.h"
#include "views/ticks.h"
#include "views/token_text.h"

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

    double attentionPercent(int lane, int layer, int head) const {
        const ErrorSums& sums = m_records.stats[lane][layer].heads[head].attentionError;
        return 100 * std::sqrt(sums.noise / sums.signal);
    }

    Launch openingChanged(const std::function<void(RunResults&)>& change, TextInRun text = TextInRun::Kept) const {
        RunResults changed = m_records;
        change(changed);
        saveRun(opening("changed.kvs").openPath, changed, text);
        return opening("changed.kvs");
    }

    void record(const QString& name, const QString& model, int count) const {
        QStringList arguments = QStringList{"compare", "--out", m_shop.path(name)} + m_shop.options(count);
        arguments[arguments.indexOf("--model") + 1] = model;
        QCOMPARE(runProgram(KVSCOPE_CLI, arguments).status, ExitDone);
    }

    static FigureWidget& widget(Driver& user, const QString& name) {
        return dynamic_cast<FigureWidget&>(user.figure(name));
    }

    static QString textOf(Driver& user, const QString& name) {
        return dynamic_cast<QTextBrowser&>(user.figure(name)).toPlainText();
    }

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
        open(user, "Summary");
        QCOMPARE(user.column("Format"), (QStringList{"bf16", "q8_0", "fp8_e4m3", "q4_0"}));
        QVERIFY(near(user.cell("q4_0", "KL (nats)").toDouble(), reportedKl(Q4), 5e-3));
        QTest::keySequence(&table, QKeySequence::Copy);
        QVERIFY(QGuiApplication::clipboard()->text().contains(QRegularExpression("\tq4_0\t[^\t]*\t4.50\t")));

        user.shortcut("Ctrl+E");
        user.pickFile(m_shop.path("window.json"));
        user.waitForStatus("Wrote");
        QCOMPARE(runProgram(KVSCOPE_CLI, {"report", m_shop.path("run.kvs"), "--to", m_shop.path("report.json")}).status,
                 ExitDone);
        QCOMPARE(contentsOf(m_shop.path("window.json")), contentsOf(m_shop.path("report.json")));
    }

    void errorMapShowsTheChosenMetricOfEachHead() {
        Driver user(opening());
        open(user, "Error");
        const auto errors = plottedMaps(user.figure("headMap"));
        user.choose("metric", "SQNR of V");
        const auto decibels = plottedMaps(user.figure("headMap"));
        QCOMPARE(errors.size(), LaneCount - 1);
        for (int index = 0; index < errors.size() * layers * heads; ++index) {
            const int map = index / (layers * heads);
            const int layer = index / heads % layers;
            const int head = index % heads;
            const ErrorSums& values = m_records.stats[map + 1][layer].heads[head].sides[Values].error;
            QVERIFY(near(errors[map][layer][head], attentionPercent(map + 1, layer, head)));
            QVERIFY(near(decibels[map][layer][head], 10 * std::log10(values.signal / values.noise)));
        }
    }

    void aLayerWithoutACacheIsBlankAndPassedOver() {
        Driver user(openingChanged([](RunResults& run) {
            run.start.value().layers[1] = {};
            run.values[1].heads.clear();
            for (auto& lane : run.stats) lane[1].heads.clear();
            std::erase_if(run.clues, [](const auto& each) { return each.second.layer == 1; });
            std::erase_if(run.tensors, [](const auto& each) { return each->layer == 1; });
        }));
        open(user, "Error");
        const auto errors = plottedMaps(user.figure("headMap"));
        QVERIFY(std::isnan(errors[0][1][0]));
        QVERIFY(near(errors[0][2][1], attentionPercent(Fp8, 2, 1)));
        auto& layer = user.find<QSpinBox>("layer");
        layer.setValue(0);
        layer.stepUp();
        QCOMPARE(layer.value(), 2);
        layer.stepDown();
        QCOMPARE(layer.value(), 0);
    }

    void klCurvesAverageToTheReportedMean() {
        Driver user(opening());
        open(user, "Error");
        const auto curves = plottedCurves(user.figure("klByPosition"));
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
        const auto maps = plottedMaps(user.figure("scaleMaps"));
        // The casts share the first map.
        QCOMPARE(maps.size(), 3);
        QCOMPARE(maps[1].size(), layers * heads);
        for (const QList<double>& head : maps[1]) QVERIFY(near(finiteSum(head), 100));
        for (const QList<double>& head : maps[0]) QVERIFY(near(finiteSum(head), 100, 0.01));

        // A group's largest value is 127 of q8_0's steps and 8 of q4_0's. The casts share the first curve.
        const auto meanLog = [&](int curve) {
            double sum = 0;
            const auto curves = plottedCurves(user.figure("headScales"));
            for (const QPointF point : curves.value(curve)) sum += std::log(point.x()) * point.y() / 100;
            return sum;
        };
        const double keys = meanLog(1);
        QVERIFY(near(std::exp(meanLog(2) - keys), 127.0 / 8, 0.05));
        const auto byPosition = plottedCurves(user.figure("positionScales"));
        QCOMPARE(byPosition[0].size(), 64);
        // A head is one group here, so each token's largest value sets its scale.
        for (int position = 0; position < 64; ++position) {
            QVERIFY(near(byPosition[0][position].y() / byPosition[2][position].y(), 8, 0.1));
        }
        user.choose("side", "V");
        QVERIFY(meanLog(1) != keys);
    }

    void memoryShowsEachFormatsBytes() {
        Driver user(opening());
        open(user, "Memory");
        constexpr double kibibytes = 64.0 * valuesPerToken / 1024;
        QCOMPARE(plottedBars(user.figure("pool"))[Q4], (QList<double>{kibibytes / 2, kibibytes / 32 * 2}));
        QCOMPARE(plottedCurves(user.figure("growth"))[Bf16].back(), QPointF(64, 2 * kibibytes));

        const QList<QList<double>> pages = plottedMaps(user.figure("pageMap"))[Q4];
        const auto used = [](const QList<double>& column) { return column[0] == std::to_underlying(PageState::Used); };
        QCOMPARE(std::ranges::count_if(pages, used), pages.size() - 64 / m_records.start->pageTokens);

        user.type("budget", "2");
        constexpr int ctx = 128;
        const double sequences = std::floor(0x1p31 / (ctx * valuesPerToken * 4.5 / 8));
        QCOMPARE(plottedCurves(user.figure("capacity"))[Q4].front(), QPointF(ctx, ctx * sequences));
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
        QVERIFY(near(plottedBars(user.figure("kernelTime"))[Q4][0], sum.nanoseconds / 1000 / windows / layers));
        QVERIFY(near(plottedBars(user.figure("kernelRate"))[Q4][0], sum.bytes / sum.nanoseconds));
        QVERIFY(near(plottedMarks(user.figure("kernelRate")).value(Q4), sum.bytes / sum.ceilingNanoseconds));
        const QString footnote = user.find<QWidget>("Kernels").findChild<QLabel*>("footnote")->text();
        QVERIFY(footnote.contains("steady clock") && footnote.contains("KVScope's kernels"));
        user.choose("kernel", "Quantize and store");
        QVERIFY(plottedMarks(user.figure("kernelRate")).isEmpty());
    }

    void summaryPlotsQualityAgainstMemory() {
        Driver user(opening());
        open(user, "Summary");
        const QList<QPointF> spots = plottedSpots(user.figure("qualityMemory"));
        QCOMPARE(spots.size(), LaneCount);
        QCOMPARE(spots[Q4].x(), valuesPerToken * 4.5 / 8);
        QVERIFY(near(spots[Q4].y(), reportedKl(Q4)));
        // Each format is smaller and worse than the next, so all lie on the front.
        QCOMPARE(plottedCurves(user.figure("qualityMemory")).back(),
                 (QList{spots[Q4], spots[Fp8], spots[Q8], spots[Bf16]}));
        clickAt(user.figure("qualityMemory"), 0, spots[Q8]);
        QCOMPARE(user.window().selection().place().lane, Q8);
        QCOMPARE(user.find<QLabel>("recommendation").text(), "Not enough tokens to tell");
    }

    void summaryRecommendsTheSmallestFormatThatPasses() {
        record("long.kvs", m_shop.model(), 24);
        RunResults run = openRun(opening("long.kvs").openPath);
        for (Scores& window : run.scores) {
            std::ranges::fill(window.lanes[Q8].kl, 0.001F);
            std::ranges::fill(window.lanes[Fp8].kl, 0.005F);
            std::ranges::fill(window.lanes[Q4].kl, 0.05F);
        }
        Driver user(openingChanged([&](RunResults& changed) { changed = run; }));
        open(user, "Summary");
        QCOMPARE(user.find<QLabel>("recommendation").text(), "Use fp8_e4m3");
        QCOMPARE(user.column("Verdict"), (QStringList{"", "✓ passes", "✓ use this", "✗ fails"}));
    }

    void aFindingLeadsToTheClippedValues() {
        writeTinyModel(m_shop.path("loud").toStdString(),
                       {{"layers.1.self_attn.v_proj", 1024}, {"layers.1.self_attn.o_proj", 1.0F / 1024}});
        record("loud.kvs", m_shop.path("loud"), windows);
        Driver user(opening("loud.kvs"));
        open(user, "Summary");
        user.choose("lane", "bf16");
        user.choose("side", "K");
        clickLink(user.figure("findings"), "Scales");
        QVERIFY(user.find<QWidget>("Scales").isVisible());
        const Place place = user.window().selection().place();
        QCOMPARE(std::tuple(place.lane, place.layer, place.side), std::tuple(int{Fp8}, 1, Values));
        // The clipped part of the ridge starts at e4m3's largest value.
        QCOMPARE(std::ranges::count(plottedBands(user.figure("ranges")) | std::views::keys, 448), 1);

        const auto largest = [](const QList<QList<double>>& map) { return std::ranges::max(map | std::views::join); };
        const auto maps = plottedMaps(user.figure("tensorMaps"));
        QVERIFY(largest(maps[0]) > 1000);
        QCOMPARE(largest(maps[1]), 448);
        const RunResults& loud = user.window().selection().run()->results;
        const HeadTensor* kept = loud.tensor(Fp8, 1, place.head, Values, place.window, place.position);
        QVERIFY(kept != nullptr);
        QVERIFY(std::abs(kept->originals[(place.position - kept->firstPosition) * tinyHeadDim + place.channel]) > 1000);

        user.choose("side", "K");
        auto& list = dynamic_cast<QComboBox&>(user.figure("keptHeads"));
        user.choose("keptHeads", list.itemText(list.findText(": V of", Qt::MatchContains)));
        QCOMPARE(user.window().selection().place().side, Values);
    }

    void tensorShowsEachStoredValue() {
        Driver user(opening());
        open(user, "Tensor");
        const Place place = user.window().selection().place();
        const HeadTensor* tensor = m_records.tensor(place.lane, place.layer, place.head, place.side);
        QVERIFY(tensor != nullptr && place.lane == Q4);
        const size_t index = size_t{5} * tinyHeadDim + 7;
        const auto maps = plottedMaps(user.figure("tensorMaps"));
        QCOMPARE(maps[0][5][7], tensor->originals[index]);
        QCOMPARE(maps[1][5][7], tensor->dequantized[index]);
        QCOMPARE(plottedMaps(user.figure("tensorError"))[0][5][7], maps[1][5][7] - maps[0][5][7]);
        double peak = 0;
        for (const QList<double>& token : maps[0]) peak = std::max(peak, std::abs(token[7]));
        QCOMPARE(plottedCurves(user.figure("channelProfile"))[0][7], QPointF(7, peak));

        const QString code = QString("code %1 ").arg(tensor->codes[index]);
        const QString tooltip = hoverAt(user.figure("tensorMaps"), 1, {5, 7});
        QVERIFY(tooltip.contains(code) && tooltip.contains("scale " + QString::number(tensor->scales[index])));
        clickAt(user.figure("tensorMaps"), 0, {5, 7});
        user.waitForText("storedValue", "^Position 5, channel 7.*" + code);

        user.choose("lane", "bf16");
        QVERIFY(plottedMaps(user.figure("tensorMaps")).isEmpty());
        user.click("fetchTensor");
        waitUntil([&] { return !plottedMaps(user.figure("tensorMaps")).isEmpty(); }, "the fetched head");
        QVERIFY(near(plottedMaps(user.figure("tensorMaps"))[0][5][7], maps[0][5][7], 0.02));
    }

    void aClickOnATokenShowsItsCandidates() {
        Driver user(opening());
        open(user, "Tokens");
        auto& text = dynamic_cast<TokenText&>(user.figure("tokenText"));
        text.verticalScrollBar()->setValue(0);
        const Scores& scores = m_records.scores.front();
        const auto& kl = scores.lanes[Q4].kl;
        const int worst = static_cast<int>(std::ranges::max_element(kl) - kl.begin());
        const QRect token = text.rectOf(0, scores.firstPosition + worst + 1);
        const QImage picture = text.viewport()->grab().toImage();
        QCOMPARE(picture.pixel(token.center().x(), token.top() + 1), text.groundOf(kl[worst]).rgb());
        QVERIFY(text.groundOf(kl[worst]) != text.groundOf(0));
        QCOMPARE(picture.pixel(text.rectOf(0, 3).topLeft()), text.groundOf(0).rgb());

        QTest::mouseClick(text.viewport(), Qt::LeftButton, {}, token.center());
        QCOMPARE(user.find<QSpinBox>("position").value(), scores.firstPosition + worst);
        const float likeliest =
            scores.lanes[Bf16].candidateLogProbabilities[static_cast<size_t>(worst) * candidateCount];
        QVERIFY(near(plottedBars(user.figure("candidates"))[0][0], 100 * std::exp(likeliest)));
    }

    void aRunWithoutItsTextStillShowsItsKl() {
        Driver user(openingChanged([](RunResults&) {}, TextInRun::LeftOut));
        open(user, "Tokens");
        QCOMPARE(dynamic_cast<TokenText&>(user.figure("tokenText")).dataText().count('\n'), 1 + windows * 31);
        QVERIFY(widget(user, "candidates").figure().message.contains("without its text"));
    }

    void generationsMarkTheirFirstDivergence() {
        Driver user(openingChanged([](RunResults& run) {
            const LaneReply usual{{1, 2, 3}, {"a", "b", "c"}, -1, "ended", 3, {}};
            const LaneReply astray{{1, 2, 9}, {"a", "b", "<x>"}, 2, "ended", 3, {}};
            run.add(PromptReplies{"<p>", 1, "a device", {usual, usual, usual, astray}});
        }));
        open(user, "Tokens");
        const auto marked = [&] {
            return dynamic_cast<QTextBrowser&>(user.figure("generations"))
                       .document()
                       ->find("<x>")
                       .charFormat()
                       .fontWeight() == QFont::Bold;
        };
        QCOMPARE(textOf(user, "generations").count("diverges at token 3"), 1);
        QVERIFY(marked());
        user.shortcut("Ctrl+B");
        QCOMPARE(textOf(user, "generations").count("diverges at token 3"), 3);
        QVERIFY(!marked());
    }

    void aReplyThatIsCutShortIsNotTheSame() {
        Driver user(openingChanged([](RunResults& run) {
            const LaneReply usual{{1, 2, 3}, {"a", "b", "c"}, -1, "ended", 3, {}};
            const LaneReply cut{{1, 2}, {"a", "b"}, -1, "stopped", 2, {}};
            run.tokens.clear();
            run.add(PromptReplies{"p", 1, "a device", {usual, usual, cut, {}}});
        }));
        open(user, "Tokens");
        const QString text = textOf(user, "generations");
        QCOMPARE(text.count("the same"), 1);
        QVERIFY(text.contains("ends early, after token 2") && text.contains("ends before its first token"));
        user.shortcut("Ctrl+S");
        QVERIFY(user.fileDialog().findChild<QLabel*>("textNotice")->text().contains("holds your prompts"));
        QVERIFY(user.fileDialog().findChild<QWidget*>("leaveTextOut")->isEnabled());
    }

    void aFormatKeepsItsColourInTheNextRun() {
        Selection selection;
        const Run first = std::make_shared<RunSnapshot>(m_records);
        selection.setRun(first);
        const Scene scene = sceneOf(selection);
        const QList<QColor> before{scene.laneColour(Fp8), scene.laneColour(Q8), scene.laneColour(Q4)};
        RunResults next = m_records;
        next.start->lanes[1].name = "q4_0";
        next.start->lanes[3].name = "q5_0";
        selection.setRun(std::make_shared<RunSnapshot>(next));
        const Scene later = sceneOf(selection);
        QCOMPARE(later.laneColour(1), before[2]);
        QCOMPARE(later.laneColour(2), before[1]);
        QVERIFY(!before.contains(later.laneColour(3)));
        QCOMPARE(later.laneColour(LaneOfRun{first.get(), Q4}), before[2]);
    }

    void timelineKeepsAShortKernelAndZooms() {
        Driver user(openingChanged([](RunResults& run) {
            run.timeline->events = {{"long", {WorkLabel::allLanes, 0, "model"}, 0, 5e8},
                                    {"blip", {Q4, 0, "store"}, 5e8, 1},
                                    {"long", {WorkLabel::allLanes, 1, "model"}, 5e8 + 1, 5e8}};
        }));
        open(user, "Kernels");
        user.choose("timelinePart", "all");
        const QList<QList<double>> row = plottedMaps(user.figure("timeline"))[Q4];
        const auto drawn = [](const QList<double>& column) { return !std::isnan(column[0]); };
        const auto first = std::ranges::find_if(row, drawn) - row.begin();
        QVERIFY(std::abs(first - row.size() / 2) <= row.size() / 20 && std::ranges::count_if(row, drawn) <= 2);
        QVERIFY(hoverAt(user.figure("timeline"), 0, {500, Q4}).contains("blip"));
        const auto shown = [&] { return widget(user, "timeline").figure().panels[0].x.range.length(); };
        const double whole = shown();
        QTest::keyClick(&user.figure("timeline"), Qt::Key_W);
        QCOMPARE(shown(), whole / 2);
        QTest::keyClick(&user.figure("timeline"), Qt::Key_Escape);
        QCOMPARE(shown(), whole);
    }

    void sweepShowsTheBreakEven() {
        Driver user(openingChanged([](RunResults& run) {
            run.add(DecodeSweep{{"a GPU", "cupti", "bf16", {}},
                                {{Bf16, 1, 1000, 10}, {Q4, 1, 1000, 20}, {Bf16, 1, 4000, 40}, {Q4, 1, 4000, 20}},
                                {}});
        }));
        open(user, "Kernels");
        QCOMPARE(plottedCurves(user.figure("sweepPlot"))[Q4], (QList<QPointF>{{1000, 0.5}, {4000, 2}}));
        QCOMPARE(plottedSpots(user.figure("sweepPlot")), (QList<QPointF>{{2000, 1}}));
        QVERIFY(user.find<QWidget>("Kernels").findChild<QLabel*>("footnote")->text().contains("ran on a GPU"));
    }

    void anyLaneCanBeTheBaseline() {
        Driver user(opening());
        open(user, "Error");
        QVERIFY(near(plottedMaps(user.figure("difference"))[0][2][1],
                     attentionPercent(Q4, 2, 1) - attentionPercent(Q8, 2, 1)));
        user.choose("baseline", "fp8_e4m3");
        user.choose("lane", "q8_0");
        QVERIFY(near(plottedMaps(user.figure("difference"))[0][2][1],
                     attentionPercent(Q8, 2, 1) - attentionPercent(Fp8, 2, 1)));
        waitUntil([&] { return user.cell("q4_0", "Δ KL").startsWith('+'); }, "the differences");
        QVERIFY(near(user.cell("q4_0", "Δ KL").toDouble(), reportedKl(Q4) - reportedKl(Fp8), 5e-3));
        QVERIFY(user.cell("q8_0", "Δ KL").startsWith("−"));
        QCOMPARE(user.cell("bf16", "Δ bytes"), "+100%");
    }

    void anotherRunCanBeTheBaseline() {
        Driver user(opening());
        open(user, "Summary");
        RunResults other = m_records;
        for (Scores& window : other.scores) {
            for (float& kl : window.lanes[Q4].kl) kl += 0.5F;
        }
        Selection& selection = user.window().selection();
        selection.setBaselineRun(std::make_shared<RunSnapshot>(other), "old.kvs");
        waitUntil([&] { return user.cell("q4_0", "Δ KL") == "−0.500"; }, "the differences");
        QCOMPARE(plottedSpots(user.figure("qualityMemory")).size(), 2 * LaneCount - 1);
        QCOMPARE(user.find<QLabel>("baselineNotice").text(), "The baseline is old.kvs.");

        other.start->model = "another";
        selection.setBaselineRun(std::make_shared<RunSnapshot>(other), "old.kvs");
        user.waitForText("baselineNotice", "Not comparable with old.kvs.*models differ");
        QCOMPARE(user.cell("q4_0", "Δ KL"), "-");
        QCOMPARE(plottedSpots(user.figure("qualityMemory")).size(), LaneCount);
    }

    void aPlotSavesAndCopiesItsData() {
        Driver user(opening());
        open(user, "Error");
        FigureWidget& map = widget(user, "headMap");
        QTest::mouseClick(user.window().windowHandle(), Qt::RightButton, {},
                          map.mapTo(&user.window(), map.rect().center()));
        auto* menu = qobject_cast<QMenu*>(QApplication::activePopupWidget());
        QVERIFY(menu != nullptr);
        QTest::mouseClick(menu, Qt::LeftButton, {}, menu->actionGeometry(map.findChild<QAction*>("saveSVG")).center());
        user.pickFile(m_shop.path("map.svg"));
        QXmlStreamReader svg(contentsOf(m_shop.path("map.svg")));
        QStringList texts;
        while (!svg.atEnd()) {
            if (svg.readNext() == QXmlStreamReader::Characters) texts << svg.text().toString();
        }
        QVERIFY(!svg.hasError() && texts.contains("Attention error (%)") && texts.contains("q4_0"));
        QVERIFY(map.save(m_shop.path("map.pdf")) && contentsOf(m_shop.path("map.pdf")).startsWith("%PDF"));
        QVERIFY(map.save(m_shop.path("map.png")) && QImage(m_shop.path("map.png")).width() == 2 * map.width());
        QVERIFY(map.save(m_shop.path("no folder/map.png")).error().contains("Cannot write"));
        QVERIFY(!map.save(m_shop.path("map.gif")) && !QFile::exists(m_shop.path("map.gif")));

        map.findChild<QAction*>("copyData")->trigger();
        const QStringList lines = QGuiApplication::clipboard()->text().trimmed().split('\n');
        QCOMPARE(lines.size(), 1 + (LaneCount - 1) * layers * heads);
        QVERIFY(lines.back().startsWith("q4_0\t2\t1\t"));
        QVERIFY(near(lines.back().section('\t', 3).toDouble(), attentionPercent(Q4, 2, 1)));
    }

    void everyViewMarksARecordingAndLetsGoOfAnOldRun() {
        Driver user(openingChanged([](RunResults& run) { run.start->recording = true; }));
        open(user, "Summary");
        QVERIFY(user.find<QLabel>("recording").isVisible());
        for (const QString view : {"Overview", "Scales", "Error", "Tensor", "Tokens", "Memory", "Kernels", "Summary"}) {
            user.showView(view);
            const QString footnote = user.find<QWidget>(view).findChild<QLabel*>("footnote")->text();
            QVERIFY(footnote.startsWith("Recording") && footnote.contains(toQString(m_records.start->device)));
        }
        const std::weak_ptr earlier = user.window().selection().run();
        user.window().selection().setRun(std::make_shared<RunSnapshot>(m_records));
        waitUntil([&] { return earlier.expired(); }, "the earlier snapshot to go");
    }

    void oneSelectionServesAllViews() {
        Driver user(opening());
        open(user, "Error");
        clickAt(user.figure("headMap"), 0, {2, Q4 - 1 + 0.2});
        auto& table = user.find<QTreeView>("ranking");
        QCOMPARE(table.currentIndex().siblingAtColumn(1).data(), "q4_0");
        QCOMPARE(user.find<QSpinBox>("layer").value(), 2);
        QCOMPARE(user.find<QSpinBox>("head").value(), 1);
        QCOMPARE(plottedMarks(user.figure("scaleMaps")), QList<double>(3, 2.25));
        QTest::keyClick(&user.find<QWidget>("layer"), Qt::Key_Down);
        QCOMPARE(plottedMarks(user.figure("scaleMaps")), QList<double>(3, 1.25));
        QTest::keyClick(&user.figure("scaleMaps"), Qt::Key_Up);
        QCOMPARE(plottedMarks(user.figure("scaleMaps")), QList<double>(3, 0.75));
        clickAt(user.figure("klByPosition"), 0, {40, reportedKl(Q4)});
        user.shortcut(".");
        QCOMPARE(plottedMarks(user.figure("positionScales")), QList<double>{41});
    }

    void hoverGivesValuesAndKeepsNamesPlain() {
        Driver user(openingChanged([](RunResults& run) { run.start->lanes[Q4].name = "=<i>q4"; }));
        open(user, "Memory");
        const QString tooltip = hoverAt(user.figure("pool"), 0, {5, Q4});
        QVERIFY2(tooltip.contains("&lt;i&gt;q4") && tooltip.contains("Codes: 12.0 KiB"), qPrintable(tooltip));
        QVERIFY(widget(user, "pool").dataText().contains("\n'=<i>q4\tCodes\t12\t0\n"));
        QVERIFY(textOf(user, "findings").contains("=<i>q4 loses most"));
    }

    void marksAHeadThatIsNotFinite() {
        Driver user(openingChanged([](RunResults& run) { run.stats[Q8][1].heads[0].attentionError.noise = NAN; }));
        open(user, "Error");
        const auto maps = plottedMaps(user.figure("headMap"));
        QCOMPARE(maps.size(), LaneCount);
        const auto& alarms = maps[Q8];
        QVERIFY(std::isfinite(alarms[1][0]) && std::isnan(alarms[1][1]) && std::isnan(alarms[0][0]));
        QVERIFY(hoverAt(user.figure("headMap"), 0, {1, Q8 - 1 - 0.2}).contains("q8_0: not finite"));
    }

    void opensARunCutAnywhere() {
        const QByteArray whole = contentsOf(m_shop.path("run.kvs"));
        for (qsizetype size = 1500; size < whole.size(); size *= 3) {
            QVERIFY(QFile::copy(m_shop.path("run.kvs"), m_shop.path("cut.kvs")));
            QVERIFY(QFile::resize(m_shop.path("cut.kvs"), size));
            Driver user(opening("cut.kvs"));
            open(user, "Summary");
            for (const QString view : {"Overview", "Scales", "Error", "Tensor", "Tokens", "Memory", "Kernels"})
                user.showView(view);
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
            return user.figure("headMap").grab().toImage().pixelColor(1, 1).lightness();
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
            heat.extreme = Extreme::Lowest;
            QCOMPARE(foldedTo(heat, 64, 3).at(column / 10, 0), 1);
            heat.extreme = Extreme::FarthestFromZero;
            heat.at(column, 0) = -7;
            QCOMPARE(foldedTo(heat, 64, 3).at(column / 10, 0), -7);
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
