#pragma once

#include <QThread>
#include <QThreadPool>
#include <functional>

#include "app/options/verdict_options.h"
#include "app/window/inquiry.h"
#include "app/window/safety_copy.h"
#include "engine/records/resumption.h"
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

    // What open() takes for the run that is built into the window.
    static constexpr auto recordingPath = ":/recording.kvs";

    // Unsaved runs are kept in `safetyFolder` while they are held; an empty name asks for no such copies.
    Session(WorkerCommand command, QString safetyFolder);
    ~Session() override;

    Selection& selection() { return m_selection; }
    const Run& run() const { return m_selection.run(); }
    State state() const { return m_state; }
    WorkerSite workerSite() { return {&m_command, &m_linkThread}; }
    const WorkerCommand& command() const { return m_command; }
    // For all that is asked from now on.
    void setTarget(const QString& target);
    bool unsaved() const { return run() && run() != m_savedRun.lock(); }

    // All four need the idle state, and keep the present run until the new one has something to show.
    void start(const WorkerRequest& request, const VerdictCriteria& criteria, const std::string& runPath);
    // Goes on with the run on show. Throws InputError if that cannot be resumed.
    void resume();
    // Opens the newest run that a window left unsaved when it died.
    void recover();
    // What was `typed` goes before the criteria that the run was saved with.
    void open(const QString& path, const VerdictOptions& typed = {});
    void stop();
    bool canRecover() const { return SafetyCopy::findLeftBehind(m_safetyFolder) != nullptr; }

    void openBaseline(const QString& path);
    // Changes a copy of the run on show, which takes its place. `then` gets the reason if `change` throws, and is not
    // called if another run has taken that one's place.
    void amend(const std::function<void(RunResults&)>& change, const std::function<void(const QString& fault)>& then);
    // Also while the run goes. Nothing is measured, so a saved run still counts as saved.
    void setCriteria(const VerdictCriteria& criteria);
    // Once all that was asked of files so far is done.
    void afterFiles(const Continuation& then);

    // `then` is called only if the file was written. A copy without the text leaves the run unsaved.
    void save(const QString& path, TextInRun text, const Continuation& then);
    // Writes what `make` gives for the run.
    using Exporter = std::function<std::string(const RunResults&)>;
    void exportTo(const QString& path, const Exporter& make, const Continuation& then = {});
    void exportToClipboard(const Exporter& make);

signals:
    void stateChanged();
    void targetChanged();
    // The run that was started has taken the place of the one before.
    void runBegan();
    void progressed(const kvscope::Progress& progress);
    void runEnded(const kvscope::RunEnd& end);
    // The path is empty for a recovered run.
    void opened(const QString& path);
    void wrote(const QString& path);
    void copied();
    void fileFailed(const QString& cause, bool badInput);

private:
    void startWorker(const WorkerRequest& request, const VerdictCriteria& criteria, const std::string& runPath,
                     std::optional<Resumption> resumption);
    void open(const QString& path, const VerdictOptions& typed, const std::shared_ptr<SafetyCopy>& copy);
    void followCriteria();
    void setState(State state);
    void show(const Run& run, bool saved);
    // `work` runs on the file thread, and returns what is then to be done on this one.
    void inBackground(const std::function<Continuation()>& work);

    WorkerCommand m_command;
    QString m_safetyFolder;
    std::shared_ptr<SafetyCopy> m_safetyCopy;  // of the run on show
    Selection m_selection;
    std::weak_ptr<const RunSnapshot> m_savedRun;
    std::optional<VerdictCriteria> m_wantedCriteria;  // since the last start or opening
    State m_state = State::Idle;
    int m_runNumber = 0;  // counts starts and openings
    WorkerLink* m_link = nullptr;
    QThread m_linkThread;
    QThreadPool m_fileThread;
};

}  // namespace kvscope
