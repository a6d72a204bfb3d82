#pragma once

#include <QTimer>

#include "app/window/worker_process.h"
#include "engine/records/run_keeper.h"
#include "views/run_snapshot.h"

namespace kvscope {

// Takes long for a large run, and so does freeing it, which is therefore done in the background whoever lets go last.
Run snapshotOf(RunResults results);

// One comparison or inspection. It lives on a thread of its own, where it turns the worker's records into snapshots.
class WorkerLink : public QObject {
    Q_OBJECT

public:
    // `savesRun` is false if the keeper's file is only a safety copy, of whose fate the user is told nothing.
    WorkerLink(const WorkerCommand& command, const WorkerRequest& request, RunKeeper keeper, bool savesRun);
    ~WorkerLink() override;

    void start() { m_worker->start(); }
    void stop() { m_worker->stop(); }
    void setCriteria(const VerdictCriteria& criteria);

signals:
    void progressed(const kvscope::Progress& progress);
    // `inFile` says that the run's file holds all of it.
    void advanced(const kvscope::Run& run, bool inFile);
    void fileFailed(const QString& cause);
    // Always comes, once and last.
    void ended(const kvscope::RunEnd& end);

private:
    void keep(const Record& record);
    void finishFile();
    void publish();
    void finish(RunEnd end);

    RunKeeper m_keeper;
    bool m_savesRun;
    std::optional<RunEnd> m_refusal;  // of the run's start
    bool m_saved = false;
    WorkerProcess* m_worker;
    QTimer* m_publishTimer;
};

}  // namespace kvscope
