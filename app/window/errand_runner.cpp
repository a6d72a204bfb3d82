#include "app/window/errand_runner.h"

#include <algorithm>

#include "app/window/session.h"
#include "engine/catalog/cached_models.h"
#include "views/style.h"

namespace kvscope {
namespace {

using Stage = ErrandStatus::State;

constexpr std::array allErrands{Errand::Tensor, Errand::Generation, Errand::Sweep};

// One that was cut short must not take the place of a fuller one.
bool isLesserSweep(const WorkerAnswer& answer, const RunResults& run) {
    const auto* sweep = answer.find<DecodeSweep>();
    return sweep != nullptr && run.sweep && answer.end.outcome != Outcome::Finished &&
           sweep->points.size() <= run.sweep->points.size();
}

}  // namespace

ErrandRunner::ErrandRunner(Session& session)
    : m_session(session), m_tasks{Task(session.workerSite()), Task(session.workerSite()), Task(session.workerSite())} {
    const Errands* errands = &session.selection().errands();
    connect(errands, &Errands::tensorWanted, this, [this](const Place& place) {
        begin(Errand::Tensor, [&](const RunResults& run) {
            return tensorRequest(run, place.layer, place.head, place.window, place.position);
        });
    });
    connect(errands, &Errands::generationWanted, this, [this](const QString& prompt, int mostTokens) {
        begin(Errand::Generation,
              [&](const RunResults& run) { return PromptRequest{earlierRun(run), prompt.toStdString(), mostTokens}; });
    });
    connect(errands, &Errands::sweepWanted, this,
            [this] { begin(Errand::Sweep, [](const RunResults& run) { return SweepRequest{earlierRun(run)}; }); });
    connect(errands, &Errands::stopWanted, this, [this](Errand errand) { taskOf(errand).inquiry.stop(); });
    for (const Errand errand : allErrands) {
        connect(&taskOf(errand).inquiry, &Inquiry::progressed, this, [this, errand](const Progress& progress) {
            report(errand, {Stage::Working, toQString(progress.activity), progress.fraction});
        });
    }
    connect(&session, &Session::stateChanged, this, &ErrandRunner::followSession);
    showStatuses();
}

bool ErrandRunner::isWorking(Errand errand) const {
    return m_tasks[std::to_underlying(errand)].status.state == Stage::Working;
}

bool ErrandRunner::working() const {
    return std::ranges::any_of(allErrands, [this](Errand errand) { return isWorking(errand); });
}

void ErrandRunner::stopAll() {
    for (Task& task : m_tasks) task.inquiry.stop();
}

void ErrandRunner::begin(Errand errand, const std::function<WorkerRequest(const RunResults&)>& makeRequest) {
    if (!obstacleTo(errand).isEmpty()) return;
    try {
        taskOf(errand).inquiry.ask(makeRequest(m_session.run()->results),
                                   [this, errand](WorkerAnswer answer) { finish(errand, std::move(answer)); });
        report(errand, {Stage::Working, "Starting…"});
    } catch (const std::exception& error) {
        taskOf(errand).inquiry.cancel();
        report(errand, {Stage::Failed, QString::fromUtf8(error.what())});
    }
}

void ErrandRunner::finish(Errand errand, WorkerAnswer answer) {
    const bool failed = answer.end.outcome == Outcome::Failed || answer.end.outcome == Outcome::Refused;
    const auto joined = [this, errand, failed, message = toQString(answer.end.message)](const QString& fault) {
        if (taskOf(errand).inquiry.waiting()) return;
        report(errand, {failed || !fault.isEmpty() ? Stage::Failed : Stage::Ready, failed ? message : fault});
    };
    const bool useless = answer.records.empty() || isLesserSweep(answer, m_session.run()->results);
    useless ? joined({}) : m_session.join(std::move(answer.records), joined);
}

void ErrandRunner::report(Errand errand, const ErrandStatus& status) {
    taskOf(errand).status = status;
    showStatuses();
}

void ErrandRunner::followSession() {
    if (m_session.state() != Session::State::Idle) {
        for (Task& task : m_tasks) {
            task.inquiry.cancel();
            task.status = {Stage::Ready, {}};
        }
    } else if (m_session.run()) {
        m_modelAtHand = isAtHand(earlierRun(m_session.run()->results).request.model);
    }
    showStatuses();
}

void ErrandRunner::showStatuses() {
    for (const Errand errand : allErrands) {
        const QString obstacle = obstacleTo(errand);
        m_session.selection().errands().setStatus(errand, obstacle.isEmpty() || isWorking(errand)
                                                              ? taskOf(errand).status
                                                              : ErrandStatus{Stage::Unavailable, obstacle});
    }
}

QString ErrandRunner::obstacleTo(Errand errand) const {
    const Run& run = m_session.run();
    if (!run) return "There is no run yet.";
    if (m_session.state() != Session::State::Idle) return "This can be asked for once the run has ended or is stopped.";
    if (run->start.recording) return "This is a recording. Start a run of your own to measure more.";
    // Other work on the device would spoil the sweep's times.
    if (errand == Errand::Sweep) {
        return isWorking(Errand::Tensor) || isWorking(Errand::Generation) ? "The worker is busy." : "";
    }
    if (isWorking(Errand::Sweep)) return "A sweep is timing kernels.";
    if (errand == Errand::Tensor && run->results.tokens.empty()) return "This run holds none of its text.";
    return m_modelAtHand ? QString() : "The model " + toQString(run->start.model) + " is not on this machine.";
}

}  // namespace kvscope
