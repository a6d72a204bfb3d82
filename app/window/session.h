#pragma once

#include <QThread>
#include <QThreadPool>
#include <functional>

#include "engine/records/compare_request.h"
#include "engine/records/run_file.h"
#include "views/selection.h"

namespace kvscope {

class WorkerLink;

// The run that the window holds, and all that can be done with it. Every call returns at once: the work is done on
// other threads, and its result comes back on this one.
class Session : public QObject {
    Q_OBJECT

public:
    enum class State : uint8_t { Idle, Running, Stopping, Opening };
    using Continuation = std::function<void()>;

    explicit Session(QString workerProgram);
    ~Session() override;

    Selection& selection() { return m_selection; }
    const Run& run() const { return m_selection.run(); }
    State state() const { return m_state; }
    bool unsaved() const { return run() && run() != m_savedRun.lock(); }

    // Both need the idle state, and keep the present run until the new one has something to show.
    void start(const CompareRequest& request, const std::string& runPath);
    void open(const QString& path);
    void stop();

    // `then` is called only if the file was written.
    void save(const QString& path, TextInRun text, const Continuation& then);
    void exportJson(const QString& path, const Continuation& then);

signals:
    void stateChanged();
    void progressed(const kvscope::Progress& progress);
    void runEnded(const kvscope::RunEnd& end);
    void opened(const QString& path);
    void wrote(const QString& path);
    void fileFailed(const QString& cause, bool badInput);

private:
    void setState(State state);
    void show(const Run& run, bool saved);
    // `work` runs on the file thread, and returns what is then to be done on this one.
    void inBackground(const std::function<Continuation()>& work);

    QString m_workerProgram;
    Selection m_selection;
    std::weak_ptr<const RunSnapshot> m_savedRun;
    State m_state = State::Idle;
    WorkerLink* m_link = nullptr;
    QThread m_linkThread;
    QThreadPool m_fileThread;
};

}  // namespace kvscope
