#pragma once

#include <QMainWindow>

#include "app/window/errand_runner.h"
#include "app/window/launch.h"
#include "app/window/session.h"

namespace kvscope {

class Banner;
class StartView;
class ViewDesk;

// Lays out the views, and decides what the user sees as runs and files come and go.
class MainWindow : public QMainWindow {
    Q_OBJECT

public:
    MainWindow(Launch launch, const QString& workerProgram);
    ~MainWindow() override;

    // Opens or runs what the command line asked for.
    void begin();

    // All first let the user save an unsaved run.
    void run();
    void open(const QString& path);
    void recover();
    void askAboutDump(const DumpSource& dump, const QString& refusal = {});

    // The run on show goes on, so nothing is asked.
    void resume();

    Selection& selection() { return m_session.selection(); }
    ViewDesk& desk() { return *m_desk; }
    StartView& startView() { return *m_start; }

signals:
    // A run or an opening is over, and the outputs that the command line asked for are written.
    void settled(kvscope::ExitStatus status, const QString& cause);

protected:
    void closeEvent(QCloseEvent* event) override;
    void dragEnterEvent(QDragEnterEvent* event) override;
    void dropEvent(QDropEvent* event) override;

private:
    QWidget* makeContents();
    void followSession();
    bool isFree();
    void offerToResume();
    void whenFree(const Session::Continuation& then);
    void start(const WorkerRequest& request);
    InspectRequest inspectionOf(const DumpSource& dump) const;
    void setUpAgain(int windows);
    void savePlan(bool asLane);
    void runBegan();
    void runEnded(const RunEnd& end);
    void opened(const QString& path);
    void noteRunFile(const QString& path);
    bool openRecordingInstead(const QString& cause);
    void openFirstBaseline();
    void settle(ExitStatus status, const QString& cause);

    Launch m_launch;
    Session m_session;
    ErrandRunner m_errands;
    Banner* m_banner;
    StartView* m_start;
    ViewDesk* m_desk;
    WorkerRequest m_started;
    bool m_runBegan = false;
    // The user has not chosen another view since the window chose one for the run.
    bool m_leadsViews = false;
    bool m_mayOpenRecording = false;
    bool m_mayClose = false;
};

}  // namespace kvscope
