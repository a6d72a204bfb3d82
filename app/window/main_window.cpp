#include "app/window/main_window.h"

#include <QAction>
#include <QBoxLayout>
#include <QCloseEvent>
#include <QMimeData>
#include <QScreen>
#include <QSettings>

#include "app/window/banner.h"
#include "app/window/dropped_files.h"
#include "app/window/dump_dialog.h"
#include "app/window/file_dialogs.h"
#include "app/window/menu_commands.h"
#include "app/window/recents.h"
#include "app/window/setup_panel.h"
#include "app/window/start_view.h"
#include "app/window/theme.h"
#include "app/window/view_desk.h"
#include "engine/catalog/cached_models.h"
#include "engine/report/reports.h"
#include "engine/support/resources.h"
#include "views/place_bar.h"
#include "views/run_heading.h"
#include "views/run_views.h"
#include "views/style.h"

namespace kvscope {
namespace {

constexpr auto geometryKey = "layout/geometry";

}  // namespace

MainWindow::MainWindow(Launch launch, const QString& workerProgram)
    : m_launch(std::move(launch)),
      m_session({workerProgram, toQString(m_launch.target).trimmed()}, m_launch.safetyFolder),
      m_errands(m_session),
      m_banner(new Banner),
      m_start(new StartView(m_session, m_launch.request)),
      m_desk(new ViewDesk(new PlaceBar(m_session.selection()))),
      m_mayOpenRecording(m_launch.openPath.empty() && m_launch.runPath.empty() && m_launch.jsonPath.empty()) {
    setWindowIcon(iconNamed("kvscope"));
    setAcceptDrops(true);
    setContextMenuPolicy(Qt::NoContextMenu);
    setCentralWidget(makeContents());
    addMenus(*this, m_session, m_errands, toQString(m_launch.theme));
    if (m_launch.size.isValid()) {
        resize(m_launch.size);
    } else if (!restoreGeometry(QSettings().value(geometryKey).toByteArray())) {
        resize(usualWindowSize.boundedTo(screen()->availableSize()));
    }
    m_desk->restoreLayout();
    m_start->setup().setCriteria(m_launch.verdict.criteria());

    connect(m_start, &StartView::runWanted, this, &MainWindow::run);
    connect(m_start, &StartView::openWanted, this, &MainWindow::open);
    connect(m_start, &StartView::setupRefused, this, &MainWindow::openRecordingInstead);
    connect(m_desk, &ViewDesk::frontTabChanged, this, [this] { m_leadsViews = false; });
    connect(&m_session.selection(), &Selection::viewWanted, m_desk, &ViewDesk::followLink);
    connect(&m_session.selection(), &Selection::moreTextWanted, this, &MainWindow::setUpAgain);
    connect(&m_session.selection(), &Selection::planFileWanted, this, &MainWindow::savePlan);
    followSession();
}

// The widgets watch the session, so they go before it does.
MainWindow::~MainWindow() {
    delete takeCentralWidget();
}

QWidget* MainWindow::makeContents() {
    Selection& selection = m_session.selection();
    m_desk->addPage(m_start, "Set a run up, or open a saved one.");
    for (View* view : makeViews(selection)) m_desk->addPage(view, view->purpose());

    auto* contents = new QWidget;
    auto* layout = new QVBoxLayout(contents);
    layout->setContentsMargins(6, 3, 6, 6);
    layout->setSpacing(3);
    layout->addWidget(m_banner);
    auto* heading = new RunHeading(selection);
    layout->addWidget(heading);
    heading->hide();
    connect(&selection, &Selection::runChanged, heading, &QWidget::show);
    layout->addWidget(m_desk, 1);
    return contents;
}

void MainWindow::followSession() {
    const auto showTitle = [this] {
        const Run& run = m_session.run();
        const QString kind = run && run->start.recording ? " (recording)" : "";
        setWindowTitle(run ? toQString(run->start.model) + kind + "[*] – KVScope" : "KVScope[*]");
        setWindowModified(m_session.unsaved());
    };
    showTitle();
    connect(&m_session, &Session::stateChanged, this, showTitle);
    connect(&m_session, &Session::runBegan, this, &MainWindow::runBegan);
    connect(&m_session, &Session::runEnded, this, &MainWindow::runEnded);
    connect(&m_session, &Session::opened, this, &MainWindow::opened);
    connect(&m_session, &Session::wrote, this, [this](const QString& path) {
        if (path.endsWith(".kvs", Qt::CaseInsensitive)) noteRunFile(path);
    });
    connect(&m_session, &Session::fileFailed, this, [this](const QString& cause, bool badInput) {
        m_banner->showError(cause);
        emit settled(badInput ? ExitBadInput : ExitFailed, cause);
    });
}

void MainWindow::begin() {
    if (looksLikeDump(m_launch.openPath))
        return start(inspectionOf({.paths = {std::exchange(m_launch.openPath, {})}, .storedAs = m_launch.storedAs}));
    if (!m_launch.openPath.empty()) m_session.open(toQString(m_launch.openPath), m_launch.verdict);
    if (m_launch.runAtOnce) run();
    if (!m_session.canRecover()) return;
    m_banner->showWarning("KVScope ended earlier with a run that was not saved. What it had measured is kept.");
    m_banner->offer(findChild<QAction*>("recover"));
}

void MainWindow::run() {
    start(m_start->setup().request());
}

void MainWindow::open(const QString& path) {
    if (looksLikeDump(path.toStdString())) return askAboutDump({.paths = {path.toStdString()}});
    whenFree([this, path] { m_session.open(path); });
}

void MainWindow::recover() {
    whenFree([this] { m_session.recover(); });
}

void MainWindow::resume() {
    if (!isFree()) return;
    m_banner->hide();
    m_started = earlierRun(m_session.run()->results).request;
    m_runBegan = false;
    m_session.resume();
}

void MainWindow::offerToResume() {
    if (m_session.run() && obstacleToResuming(m_session.run()->results).empty())
        m_banner->offer(findChild<QAction*>("resume"));
}

void MainWindow::askAboutDump(const DumpSource& dump, const QString& refusal) {
    auto* dialog = new DumpDialog(*this, inspectionOf(dump), refusal);
    connect(dialog, &QDialog::accepted, this, [this, dialog] {
        QMetaObject::invokeMethod(this, [this, request = dialog->request()] { start(request); }, Qt::QueuedConnection);
    });
    dialog->open();
}

InspectRequest MainWindow::inspectionOf(const DumpSource& dump) const {
    const CompareRequest setup = m_start->setup().request();
    return {dump, setup.formats, setup.device};
}

bool MainWindow::isFree() {
    if (m_session.state() != Session::State::Idle) {
        m_banner->showWarning("Stop the run before you open another.");
    } else if (selection().errands().oneWorksAlone()) {
        m_banner->showWarning("A measurement is going. Stop it before you start or open another run.");
    } else {
        return true;
    }
    return false;
}

void MainWindow::whenFree(const Session::Continuation& then) {
    if (!isFree()) return;
    whenRunMayGo(*this, m_session, [this, then] {
        if (m_session.state() != Session::State::Idle) return;
        m_banner->hide();
        then();
    });
}

void MainWindow::start(const WorkerRequest& request) {
    if (m_start->setup().request().formats.empty())
        return m_banner->showError("No format is ticked. Tick at least one to compare.");
    whenFree([this, request] {
        m_started = request;
        m_runBegan = false;
        m_session.start(request, m_start->setup().criteria(), m_launch.runPath);
    });
}

void MainWindow::setUpAgain(int windows) {
    const RunSnapshot& run = *m_session.run();
    SetupPanel& setup = m_start->setup();
    CompareRequest request = earlierRun(run.results).request;
    request.windows = windows;
    setup.setComparison(request);
    setup.setCriteria(run.criteria);
    // A run keeps only the name of its text.
    const QString text = toQString(run.start.text);
    const CompareRequest chosen = setup.request();
    if (run.start.text == resources::defaultTextName) {
        setup.setText({}, false);
    } else if (QDir(toQString(chosen.textPath + chosen.tokensPath)).dirName() != text) {
        setup.setText(text, text.endsWith(".json", Qt::CaseInsensitive));
        m_banner->showWarning("The run does not say where " + text + " lies. Choose it, or a longer text, before Run.");
    }
    m_desk->followLink(m_start->objectName());
}

void MainWindow::savePlan(bool asLane) {
    askWhereToSavePlan(*this, [this, asLane, plan = m_session.run()->results.tuning.value().plan](const QString& path) {
        m_session.exportTo(
            path, [plan](const RunResults& /*run*/) { return plan; },
            [this, asLane, path] {
                m_start->setup().addPlan(path, false);
                if (asLane) selection().errands().addLanes({{path.toStdString()}});
            });
    });
}

void MainWindow::runBegan() {
    m_runBegan = true;
    if (const auto* comparison = std::get_if<CompareRequest>(&m_started))
        noteRecent(Recent::Models, toQString(comparison->model));
    openFirstBaseline();
    if (!m_start->isVisible()) return;
    m_desk->bringToFront("Overview");
    m_leadsViews = true;
}

void MainWindow::runEnded(const RunEnd& end) {
    const QString cause = toQString(end.message);
    if (end.outcome == Outcome::Refused || end.outcome == Outcome::Failed) {
        if (!m_runBegan && openRecordingInstead(cause)) return;
        const auto* inspection = std::get_if<InspectRequest>(&m_started);
        if (inspection != nullptr && end.outcome == Outcome::Refused) askAboutDump(inspection->dump, cause);
        const QString shown =
            m_runBegan ? " What was measured until then is kept." : " The run on show is the earlier one.";
        m_banner->showError(cause + (m_session.run() ? shown : ""));
        if (m_runBegan) offerToResume();
    }
    if (!m_runBegan) return emit settled(exitStatusOf(end.outcome), cause);
    if (m_leadsViews) m_desk->bringToFront("Summary");
    noteRunFile(toQString(std::exchange(m_launch.runPath, {})));
    settle(exitStatusOf(end.outcome), cause);
}

void MainWindow::opened(const QString& path) {
    const RunResults& results = m_session.run()->results;
    if (results.partial()) {
        m_banner->showWarning("This run did not reach its end, so its figures cover only part of the text. " +
                              toQString(results.end.value_or(RunEnd{}).message));
        offerToResume();
    }
    if (path != Session::recordingPath) noteRunFile(path);
    if (m_desk->frontTab() == m_start->objectName()) m_desk->bringToFront("Summary");
    openFirstBaseline();
    // A file that is opened later is not what --json was given for.
    if (std::exchange(m_launch.openPath, {}).empty())
        return m_session.afterFiles([this] { emit settled(ExitDone, {}); });
    settle(ExitDone, {});
}

void MainWindow::noteRunFile(const QString& path) {
    noteRecent(Recent::Runs, path);
    m_start->listRuns();
}

// Someone who starts KVScope where the default model cannot be had still gets to see what it does. The worker names
// the model only if that is what it lacks.
bool MainWindow::openRecordingInstead(const QString& cause) {
    const std::string model(defaultModel);
    if (m_session.command().isRemote()) return false;
    if (!m_mayOpenRecording || m_session.run() || !cause.contains(toQString(model)) || isAtHand(model)) return false;
    m_mayOpenRecording = false;
    m_session.open(Session::recordingPath, m_launch.verdict);
    m_banner->showWarning("This is a recorded run, because the default model could not be fetched. " + cause);
    return true;
}

void MainWindow::openFirstBaseline() {
    if (!m_launch.baselinePath.empty()) m_session.openBaseline(toQString(std::exchange(m_launch.baselinePath, {})));
}

void MainWindow::settle(ExitStatus status, const QString& cause) {
    if (status == ExitDone) status = gateStatus(m_session.run()->results, m_launch.verdict);
    const auto announce = [this, status, cause] { emit settled(status, cause); };
    const auto json = [](const RunResults& run) { return jsonReport(run, run.criteria.value_or(VerdictCriteria{})); };
    const QString jsonPath = toQString(std::exchange(m_launch.jsonPath, {}));
    jsonPath.isEmpty() ? m_session.afterFiles(announce) : m_session.exportTo(jsonPath, json, announce);
}

void MainWindow::closeEvent(QCloseEvent* event) {
    QSettings().setValue(geometryKey, saveGeometry());
    m_desk->saveLayout();
    if (m_mayClose || !m_session.unsaved()) return;
    event->ignore();
    whenRunMayGo(*this, m_session, [this] {
        m_mayClose = true;
        close();
    });
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
    if (std::ranges::any_of(event->mimeData()->urls(), &QUrl::isLocalFile)) event->acceptProposedAction();
}

void MainWindow::dropEvent(QDropEvent* event) {
    using enum DroppedFile::Kind;
    const QList<DroppedFile> files = droppedFiles(*event->mimeData());
    DumpSource dump;
    for (const auto& [kind, path] : files) {
        if (kind == Dump) dump.paths.push_back(path.toStdString());
        if (kind == ModelPath) m_start->setup().setModel(path);
        if (kind == Text || kind == TokenIds) m_start->setup().setText(path, kind == TokenIds);
        if (kind == Plan) m_start->setup().addPlan(path);
        if (kind != SavedRun && kind != Dump) m_desk->bringToFront(m_start->objectName());
    }
    const auto run = std::ranges::find(files, SavedRun, &DroppedFile::kind);
    if (run != files.end()) return open(run->path);
    if (!dump.paths.empty()) askAboutDump(dump);
}

}  // namespace kvscope
