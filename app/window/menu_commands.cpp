#include "app/window/menu_commands.h"

#include <QClipboard>
#include <QGuiApplication>
#include <QMenuBar>
#include <QToolBar>

#include "app/options/command_line.h"
#include "app/window/audit_dialog.h"
#include "app/window/file_dialogs.h"
#include "app/window/main_window.h"
#include "app/window/progress_strip.h"
#include "app/window/setup_panel.h"
#include "app/window/start_view.h"
#include "app/window/theme.h"
#include "app/window/view_desk.h"
#include "views/place_bar.h"
#include "views/style.h"

namespace kvscope {
namespace {

struct MenuCommand {
    QString name;  // of the action, and of its icon if there is one
    QString text;
    QString keys;
    QString about;
    std::function<void()> carryOut;
    // Why it cannot be used now; empty if it can.
    std::function<QString()> obstacle = [] { return QString(); };
};

class MenuMaker {
public:
    MenuMaker(MainWindow& window, Session& session)
        : m_window(window), m_session(session), m_bar(window.addToolBar("Commands")) {
        m_bar->setMovable(false);
        m_bar->setToolButtonStyle(Qt::ToolButtonTextBesideIcon);
        m_bar->setIconSize(QSize(1, 1) * (window.fontMetrics().height() + 2));
    }

    QMenu& beginMenu(const QString& title) {
        m_menu = m_window.menuBar()->addMenu(title);
        m_menu->setToolTipsVisible(true);
        return *m_menu;
    }

    QAction* add(const MenuCommand& command) {
        QAction* action = m_menu->addAction(iconNamed(command.name), command.text, QKeySequence(command.keys));
        action->setObjectName(command.name);
        QObject::connect(action, &QAction::triggered, &m_window, command.carryOut);
        const auto update = [action, command] {
            const QString obstacle = command.obstacle();
            const QString keys = action->shortcut().toString(QKeySequence::NativeText);
            action->setEnabled(obstacle.isEmpty());
            action->setToolTip(obstacle.isEmpty() ? command.about + " (" + keys + ")" : obstacle);
        };
        update();
        QObject::connect(&m_session, &Session::stateChanged, action, update);
        QObject::connect(&m_session.selection().errands(), &Errands::statusChanged, action, update);
        QObject::connect(&m_window.desk(), &ViewDesk::frontTabChanged, action, update);
        return action;
    }

    QToolBar& bar() { return *m_bar; }

private:
    MainWindow& m_window;
    Session& m_session;
    QToolBar* m_bar;
    QMenu* m_menu = nullptr;
};

std::function<QString()> needsIdle(const Session& session) {
    return [&session] { return session.state() == Session::State::Idle ? "" : "A run is going or opening"; };
}

std::function<QString()> needsRun(const Session& session) {
    return [&session] { return session.run() ? "" : "There is no run yet"; };
}

// Returns those for the tool bar.
QList<QAction*> addFileMenu(MenuMaker& menus, MainWindow& window, Session& session) {
    QMenu& menu = menus.beginMenu("&File");
    const auto open = [&window](const QString& path) { window.open(path); };
    QList<QAction*> shown;
    shown << menus.add({"open", "&Open…", "Ctrl+O", "Open a saved run",
                        [&window, open] { askWhichRun(window, "Open a run", open); }, needsIdle(session)});
    QAction* baseline = menus.add({"openBaseline", "Open as &baseline…", "Ctrl+Shift+O",
                                   "Set each format against the same one in a saved run",
                                   [&] {
                                       askWhichRun(window, "Open a run as the baseline",
                                                   [&session](const QString& path) { session.openBaseline(path); });
                                   },
                                   needsRun(session)});
    QObject::connect(&session.selection(), &Selection::baselineRunWanted, baseline, &QAction::trigger);
    QAction* dump =
        menus.add({"inspectDump", "&Inspect a dump…", "Ctrl+I", "Open K and V that were dumped from an engine",
                   [&window] { window.askAboutDump({}); }, needsIdle(session)});
    QObject::connect(&window.startView(), &StartView::dumpWanted, dump, &QAction::trigger);
    menus.add({"recover", "Reco&ver an unsaved run", "Ctrl+Alt+O", "Open the run that a crash left behind",
               [&window] { window.recover(); },
               [&session] {
                   const QString busy = needsIdle(session)();
                   return !busy.isEmpty() || session.canRecover() ? busy : "No run was left behind";
               }});
    menus.add({"openRecording", "Open the &recording", "Ctrl+Shift+E", "Open the example that comes with KVScope",
               [open] { open(Session::recordingPath); }, needsIdle(session)});
    menu.addSeparator();
    shown << menus.add({"save", "&Save…", "Ctrl+S", "Save the run, with or without its text",
                        [&] { askToSave(window, session); }, needsRun(session)});
    shown << menus.add({"export", "&Export…", "Ctrl+E", "Write a report as HTML, PDF, Markdown, JSON or CSV",
                        [&] { askToExport(window, session); }, needsRun(session)});
    menus.add({"copyMarkdown", "Copy as &Markdown", "Ctrl+Shift+M",
               "Copy the report, without your text, for a bug report",
               [&] { session.exportToClipboard(reportMaker(".md", false)); }, needsRun(session)});
    menu.addSeparator();
    menus.add({"quit", "&Quit", "Ctrl+Q", "Close the window", [&window] { window.close(); }});
    return shown;
}

QList<QAction*> addRunMenu(MenuMaker& menus, MainWindow& window, Session& session, ErrandRunner& errands,
                           ProgressStrip& progress) {
    QMenu& menu = menus.beginMenu("&Run");
    QList<QAction*> shown;
    shown << menus.add({"run", "&Run", "Ctrl+R", "Compare the formats that are set up on the Start view",
                        [&window] { window.run(); }, needsIdle(session)});
    const auto stop = [&] {
        session.stop();
        errands.stopAll();
    };
    shown << menus.add({"stop", "&Stop", "Ctrl+.", "Stop, keeping what is measured", stop, [&] {
                            return session.state() == Session::State::Running || errands.working() ? ""
                                                                                                   : "No run is going";
                        }});
    menus.add({"resume", "Res&ume", "Ctrl+Alt+R", "Go on with the run on show from where it was interrupted",
               [&window] { window.resume(); },
               [&session] {
                   const QString busy = needsIdle(session)();
                   if (!session.run()) return needsRun(session)();
                   return busy.isEmpty() ? toQString(obstacleToResuming(session.run()->results)) : busy;
               }});
    menu.addSeparator();
    QAction* audit = menus.add(
        {"audit", "&Audit the checkpoint…", "Ctrl+Shift+A", "List the KV scales of the model that is set up",
         [&] {
             (new AuditDialog(window.startView(), session.workerSite(), window.startView().setup().request()))->open();
         },
         [&] { return session.selection().errands().oneWorksAlone() ? "The worker is busy" : needsIdle(session)(); }});
    QObject::connect(&window.startView(), &StartView::auditWanted, audit, &QAction::trigger);
    QAction* copy = menus.add(
        {"copyCommand", "&Copy as command line", "Ctrl+Shift+C", "Copy the kvscope-cli command for the set-up", [&] {
             const SetupPanel& setup = window.startView().setup();
             QGuiApplication::clipboard()->setText(
                 toQString(commandLineOf(setup.request()) + optionsOf(setup.criteria())));
             progress.showStatus("Copied the command line");
         }});
    QObject::connect(&window.startView(), &StartView::commandLineWanted, copy, &QAction::trigger);
    return shown;
}

QList<QAction*> addViewMenu(MenuMaker& menus, MainWindow& window, const QString& theme) {
    QMenu& menu = menus.beginMenu("&View");
    ViewDesk& desk = window.desk();
    const QString keys = "0123456789L";
    for (int number = 0; const QString& name : desk.names()) {
        menus.add({"show" + name, name, "Ctrl+" + keys.mid(number++, 1), "Show this view",
                   [&desk, name] { desk.bringToFront(name); }});
    }
    menu.addSeparator();
    QList<QAction*> shown;
    shown << menus.add({"back", "&Back", "Ctrl+[", "Go back to the view whose link you followed",
                        [&desk] { desk.goBack(); },
                        [&desk] { return desk.canGoBack() ? "" : "No link was followed"; }});
    shown << menus.add({"dock", "&Dock view", "Ctrl+D", "Keep this view beside the others; close its dock to undo that",
                        [&desk] { desk.dockFrontTab(); },
                        [&desk] { return desk.frontTab() != desk.names().front() ? "" : "This view stays a tab"; }});
    menus.add({"resetLayout", "&Reset the layout", "Ctrl+Shift+R", "Make every view a tab again",
               [&desk] { desk.resetLayout(); }});
    menu.addSeparator();
    addThemeActions(menu, theme);
    return shown;
}

}  // namespace

void addMenus(MainWindow& window, Session& session, ErrandRunner& errands, const QString& theme) {
    MenuMaker menus(window, session);
    auto* progress = new ProgressStrip(session);
    const QList<QAction*> files = addFileMenu(menus, window, session);
    const QList<QAction*> runs = addRunMenu(menus, window, session, errands, *progress);
    const QList<QAction*> views = addViewMenu(menus, window, theme);
    QMenu& select = menus.beginMenu("&Select");
    select.addActions(placeActions(session.selection(), &select));
    for (const QList<QAction*>& group : {runs, files, views}) {
        menus.bar().addActions(group);
        menus.bar().addSeparator();
    }
    menus.bar().addWidget(progress);
}

}  // namespace kvscope
