#pragma once

#include <QMainWindow>

#include "app/window/launch.h"
#include "app/window/session.h"

class QDockWidget;
class QTabWidget;

namespace kvscope {

class Banner;
class SetupPanel;
class View;

// Lays out the set-up, the table and the views, and ties the commands to the session.
class MainWindow : public QMainWindow {
    Q_OBJECT

public:
    static constexpr QSize usualSize{1440, 900};

    MainWindow(Launch launch, const QString& workerProgram);
    ~MainWindow() override;

    // Opens or runs what the command line asked for.
    void begin();

    // Brings each view to the front in turn, up to date.
    void forEachView(const std::function<void(View& view)>& visit);

signals:
    // A run or an opening is over, and the outputs that the command line asked for are written.
    void settled(kvscope::ExitStatus status, const QString& cause);

protected:
    void closeEvent(QCloseEvent* event) override;
    void dragEnterEvent(QDragEnterEvent* event) override;
    void dropEvent(QDropEvent* event) override;

private:
    QWidget* makeResults();
    void addCommands(QDockWidget& setup);
    void showState();
    void run();
    void open(const QString& path);
    void runEnded(const RunEnd& end);
    void opened();
    void settle(ExitStatus status, const QString& cause);

    Launch m_launch;
    Session m_session;
    SetupPanel* m_setup;
    Banner* m_banner;
    QTabWidget* m_views;
    QAction* m_run = nullptr;
    QAction* m_stop = nullptr;
    QAction* m_open = nullptr;
    QAction* m_save = nullptr;
    QAction* m_export = nullptr;
    Run m_runBeforeStart;
    bool m_mayClose = false;
};

}  // namespace kvscope
