#include "app/window/worker_link.h"

#include <QThreadPool>

namespace kvscope {
namespace {

constexpr int millisecondsBetweenSnapshots = 200;
// Snapshots of a large run take longer, and come so much less often that they leave the processor to the worker.
constexpr int restPerSnapshotTime = 20;

}  // namespace

Run snapshotOf(RunResults results) {
    const auto freeInBackground = [](const RunSnapshot* run) {
        // There is no pool once the application is closing.
        QThreadPool* pool = QThreadPool::globalInstance();
        pool != nullptr ? pool->start([run] { delete run; }) : delete run;
    };
    return {new RunSnapshot(std::move(results)), freeInBackground};
}

WorkerLink::WorkerLink(const WorkerCommand& command, const WorkerRequest& request, RunKeeper keeper, bool savesRun)
    : m_keeper(std::move(keeper)),
      m_savesRun(savesRun),
      m_worker(new WorkerProcess(command, request, this)),
      m_publishTimer(new QTimer(this)) {
    m_publishTimer->setSingleShot(true);
    m_publishTimer->callOnTimeout(this, &WorkerLink::publish);
    connect(m_worker, &WorkerProcess::progressed, this, &WorkerLink::progressed);
    connect(m_worker, &WorkerProcess::recorded, this, [this](const std::shared_ptr<Record>& record) { keep(*record); });
    connect(m_worker, &WorkerProcess::ended, this, &WorkerLink::finish);
}

WorkerLink::~WorkerLink() {
    delete m_worker;
    finishFile();
}

void WorkerLink::keep(const Record& record) {
    try {
        m_keeper.keep(record);
    } catch (const std::exception& error) {
        if (std::holds_alternative<RunStart>(record) && !m_keeper.results().start)
            m_refusal = {Outcome::Refused, error.what()};
        return m_worker->abandon(error.what());
    }
    if (m_keeper.results().start && !m_publishTimer->isActive()) m_publishTimer->start();
    m_saved = m_savesRun && m_keeper.inFile();
}

void WorkerLink::setCriteria(const VerdictCriteria& criteria) {
    m_keeper.setCriteria(criteria);
    if (m_keeper.results().start && !m_keeper.results().end) publish();
}

void WorkerLink::finishFile() {
    m_saved = false;
    try {
        m_saved = m_savesRun && m_keeper.finishFile();
    } catch (const std::exception& error) {
        emit fileFailed(QString::fromUtf8(error.what()));
    }
}

void WorkerLink::publish() {
    QElapsedTimer cost;
    cost.start();
    emit advanced(snapshotOf(m_keeper.results()), m_saved);
    m_publishTimer->setInterval(
        std::max(millisecondsBetweenSnapshots, restPerSnapshotTime * static_cast<int>(cost.elapsed())));
}

void WorkerLink::finish(RunEnd end) {
    end = m_refusal.value_or(end);
    keep(end);
    m_publishTimer->stop();
    finishFile();
    if (m_keeper.results().start) publish();
    emit ended(end);
}

}  // namespace kvscope
