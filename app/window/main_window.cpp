#include "app/window/main_window.h"

#include <QBoxLayout>
#include <QCloseEvent>
#include <QDockWidget>
#include <QMenuBar>
#include <QMimeData>
#include <QScreen>
#include <QTabWidget>
#include <QToolBar>

#include "app/window/banner.h"
#include "app/window/file_dialogs.h"
#include "app/window/progress_strip.h"
#include "app/window/setup_panel.h"
#include "app/window/theme.h"
#include "views/place_bar.h"
#include "views/ranking_table.h"
#include "views/run_heading.h"
#include "views/run_views.h"
#include "views/style.h"

namespace kvscope {
namespace {

using State = Session::State;

// A command that cannot be used says why.
void setAvailable(QAction& action, bool available, const QString& whyNot) {
    action.setEnabled(available);
    action.setToolTip(available ? action.statusTip() + " (" + action.shortcut().toString(QKeySequence::NativeText) + ")"
                                : whyNot);
}

QString droppedRun(const QMimeData& dropped) {
    const QString path = dropped.urls().size() == 1 ? dropped.urls().constFirst().toLocalFile() : QString();
    return path.endsWith(".kvs", Qt::CaseInsensitive) ? path : QString();
}

}  // namespace

MainWindow::MainWindow(Launch launch, const QString& workerProgram)
    : m_launch(std::move(launch)),
      m_session(workerProgram),
      m_setup(new SetupPanel(m_launch.request)),
      m_banner(new Banner),
      m_views(new QTabWidget) {
    setWindowIcon(iconNamed("kvscope"));
    setAcceptDrops(true);
    setContextMenuPolicy(Qt::NoContextMenu);
    setCentralWidget(makeResults());
    auto* dock = new QDockWidget("Set-up");
    dock->setObjectName("setupDock");
    dock->setWidget(m_setup);
    addDockWidget(Qt::LeftDockWidgetArea, dock);
    const int modelFieldWidth = fontMetrics().horizontalAdvance(toQString(defaultModel)) + 4 * fontMetrics().height();
    resizeDocks({dock}, {modelFieldWidth}, Qt::Horizontal);
    addCommands(*dock);
    resize(usualSize.boundedTo(screen()->availableSize()));

    connect(&m_session, &Session::stateChanged, this, &MainWindow::showState);
    connect(&m_session, &Session::runEnded, this, &MainWindow::runEnded);
    connect(&m_session, &Session::opened, this, &MainWindow::opened);
    connect(&m_session, &Session::fileFailed, this, [this](const QString& cause, bool badInput) {
        m_banner->showError(cause);
        emit settled(badInput ? ExitBadInput : ExitFailed, cause);
    });
    showState();
}

// The widgets watch the session, so they go before it does.
MainWindow::~MainWindow() {
    delete takeCentralWidget();
}

QWidget* MainWindow::makeResults() {
    Selection& selection = m_session.selection();
    for (View* view : makeViews(selection)) m_views->addTab(view, view->objectName());
    m_views->setCornerWidget(new PlaceBar(selection));

    auto* results = new QWidget;
    auto* layout = new QVBoxLayout(results);
    layout->setContentsMargins(2, 4, 6, 6);
    layout->addWidget(m_banner);
    for (QWidget* part : std::initializer_list<QWidget*>{new RunHeading(selection), new RankingTable(selection)}) {
        layout->addWidget(part);
        part->hide();
        connect(&selection, &Selection::runChanged, part, &QWidget::show);
    }
    layout->addWidget(m_views, 1);
    return results;
}

void MainWindow::addCommands(QDockWidget& setup) {
    QMenu* fileMenu = menuBar()->addMenu("&File");
    QMenu* runMenu = menuBar()->addMenu("&Run");
    QMenu* viewMenu = menuBar()->addMenu("&View");
    QToolBar* bar = addToolBar("Commands");
    bar->setMovable(false);
    bar->setToolButtonStyle(Qt::ToolButtonTextBesideIcon);
    bar->setIconSize(QSize(1, 1) * (fontMetrics().height() + 2));
    const auto add = [&](QMenu* menu, const QString& name, const QString& text, const QString& keys,
                         const QString& about, const std::function<void()>& command) {
        QAction* action = menu->addAction(iconNamed(name), text, QKeySequence(keys), this, command);
        action->setObjectName(name);
        action->setStatusTip(about);
        bar->addAction(action);
        return action;
    };
    m_run = add(runMenu, "run", "&Run", "Ctrl+R", "Compare the formats that are set up", [this] { run(); });
    m_stop = add(runMenu, "stop", "&Stop", "Ctrl+.", "Stop, keeping what is measured", [this] { m_session.stop(); });
    bar->addSeparator();
    m_open = add(fileMenu, "open", "&Open…", "Ctrl+O", "Open a saved run",
                 [this] { askWhichRun(*this, [this](const QString& path) { open(path); }); });
    m_save = add(fileMenu, "save", "&Save…", "Ctrl+S", "Save the run, with or without its text",
                 [this] { askToSave(*this, m_session); });
    m_export = add(fileMenu, "export", "&Export JSON…", "Ctrl+E", "Write the results as JSON",
                   [this] { askToExport(*this, m_session); });
    bar->addSeparator();
    bar->addWidget(new ProgressStrip(m_session));
    fileMenu->addSeparator();
    fileMenu->addAction("&Quit", QKeySequence("Ctrl+Q"), this, &QWidget::close);

    for (int index = 0; index < m_views->count(); ++index) {
        viewMenu->addAction(m_views->tabText(index), QKeySequence(QString("Ctrl+%1").arg(index + 1)), this,
                            [this, index] { m_views->setCurrentIndex(index); });
    }
    viewMenu->addSeparator();
    setup.toggleViewAction()->setShortcut(Qt::Key_F9);
    viewMenu->addAction(setup.toggleViewAction());
    viewMenu->addSeparator();
    addThemeActions(*viewMenu);
}

void MainWindow::showState() {
    const bool idle = m_session.state() == State::Idle;
    const Run& run = m_session.run();
    setAvailable(*m_run, idle, "A run is going or opening");
    setAvailable(*m_stop, m_session.state() == State::Running, "No run is going");
    setAvailable(*m_open, idle, "Stop the run first");
    setAvailable(*m_save, run != nullptr, "There is no run to save yet");
    setAvailable(*m_export, run != nullptr, "There are no results to export yet");
    setWindowTitle(run ? toQString(run->start.model) + "[*] – KVScope" : "KVScope[*]");
    setWindowModified(m_session.unsaved());
}

void MainWindow::begin() {
    if (!m_launch.openPath.empty()) open(toQString(m_launch.openPath));
    if (m_launch.runAtOnce) run();
}

void MainWindow::run() {
    const CompareRequest request = m_setup->request();
    if (request.formats.empty()) return m_banner->showError("No format is ticked. Tick at least one to compare.");
    whenRunMayGo(*this, m_session, [this, request] {
        if (m_session.state() != State::Idle) return;
        m_banner->hide();
        m_runBeforeStart = m_session.run();
        m_session.start(request, m_launch.runPath);
    });
}

void MainWindow::open(const QString& path) {
    whenRunMayGo(*this, m_session, [this, path] {
        if (m_session.state() != State::Idle) return;
        m_banner->hide();
        m_session.open(path);
    });
}

void MainWindow::runEnded(const RunEnd& end) {
    const bool started = std::exchange(m_runBeforeStart, nullptr) != m_session.run();
    const QString cause = toQString(end.message);
    if (end.outcome == Outcome::Refused || end.outcome == Outcome::Failed) {
        const QString shown =
            started ? " What was measured until then is kept." : " The run on show is the earlier one.";
        m_banner->showError(cause + (m_session.run() ? shown : ""));
    }
    if (!started) return emit settled(exitStatusOf(end.outcome), cause);
    m_launch.runPath.clear();
    settle(exitStatusOf(end.outcome), cause);
}

void MainWindow::opened() {
    const RunResults& results = m_session.run()->results;
    if (results.partial()) {
        m_banner->showWarning("This run did not reach its end, so its figures cover only part of the text. " +
                              toQString(results.end.value_or(RunEnd{}).message));
    }
    // A file that is opened later is not what --json was given for.
    if (std::exchange(m_launch.openPath, {}).empty()) return emit settled(ExitDone, {});
    settle(ExitDone, {});
}

void MainWindow::settle(ExitStatus status, const QString& cause) {
    const auto announce = [this, status, cause] { emit settled(status, cause); };
    const QString jsonPath = toQString(std::exchange(m_launch.jsonPath, {}));
    jsonPath.isEmpty() ? announce() : m_session.exportJson(jsonPath, announce);
}

void MainWindow::forEachView(const std::function<void(View&)>& visit) {
    const int front = m_views->currentIndex();
    for (int index = 0; index < m_views->count(); ++index) {
        m_views->setCurrentIndex(index);
        auto& view = dynamic_cast<View&>(*m_views->widget(index));
        view.redraw();
        visit(view);
    }
    m_views->setCurrentIndex(front);
}

void MainWindow::closeEvent(QCloseEvent* event) {
    if (m_mayClose || !m_session.unsaved()) return;
    event->ignore();
    whenRunMayGo(*this, m_session, [this] {
        m_mayClose = true;
        close();
    });
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
    if (m_open->isEnabled() && !droppedRun(*event->mimeData()).isEmpty()) event->acceptProposedAction();
}

void MainWindow::dropEvent(QDropEvent* event) {
    open(droppedRun(*event->mimeData()));
}

}  // namespace kvscope
