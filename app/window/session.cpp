#include "app/window/session.h"

#include <QClipboard>
#include <QFileInfo>
#include <QGuiApplication>
#include <QResource>
#include <sstream>

#include "app/window/recents.h"
#include "app/window/worker_link.h"
#include "engine/support/files.h"
#include "engine/support/input_error.h"

// The macro cannot be used in a namespace.
static void loadRecording() {
    Q_INIT_RESOURCE(recording);
}

namespace kvscope {
namespace {

RunResults readRun(const QString& path) {
    if (path != Session::recordingPath) return openRun(path.toStdString());
    std::istringstream bytes(QResource(path).uncompressedData().toStdString());
    return openRun(bytes, "the recording");
}

}  // namespace

Session::Session(WorkerCommand command, QString safetyFolder)
    : m_command(std::move(command)), m_safetyFolder(std::move(safetyFolder)) {
    loadRecording();
    // One at a time, so that a file is saved before it is opened again.
    m_fileThread.setMaxThreadCount(1);
    m_linkThread.start();
    connect(&m_selection, &Selection::criteriaWanted, this, &Session::setCriteria);
}

Session::~Session() {
    m_linkThread.quit();
    m_linkThread.wait();
    m_fileThread.waitForDone();
}

void Session::start(const WorkerRequest& request, const VerdictCriteria& criteria, const std::string& runPath) {
    startWorker(request, criteria, runPath, std::nullopt);
}

void Session::resume() {
    Resumption resumption(run()->results);
    const CompareRequest request = resumption.request();
    startWorker(request, run()->criteria, {}, std::move(resumption));
}

void Session::startWorker(const WorkerRequest& request, const VerdictCriteria& criteria, const std::string& runPath,
                          std::optional<Resumption> resumption) {
    ++m_runNumber;
    m_wantedCriteria.reset();
    // A dump is here, and too large to send.
    const WorkerCommand command =
        std::holds_alternative<InspectRequest>(request) ? WorkerCommand{m_command.localProgram} : m_command;
    const std::shared_ptr<SafetyCopy> copy = runPath.empty() ? SafetyCopy::make(m_safetyFolder) : nullptr;
    RunKeeper keeper(criteria, copy ? copy->path().toStdString() : runPath, std::move(resumption));
    m_link = new WorkerLink(command, request, std::move(keeper), !runPath.empty());
    m_link->moveToThread(&m_linkThread);
    connect(&m_linkThread, &QThread::finished, m_link, &QObject::deleteLater);
    connect(m_link, &WorkerLink::progressed, this, &Session::progressed);
    connect(m_link, &WorkerLink::advanced, this, &Session::show);
    connect(m_link, &WorkerLink::advanced, this, &Session::runBegan, Qt::SingleShotConnection);
    connect(
        m_link, &WorkerLink::advanced, this,
        [this, command, copy] {
            m_safetyCopy = copy;
            noteRecent(Recent::Targets, command.target);
        },
        Qt::SingleShotConnection);
    connect(m_link, &WorkerLink::fileFailed, this, [this](const QString& cause) { emit fileFailed(cause, false); });
    connect(m_link, &WorkerLink::ended, this, [this](const RunEnd& end) {
        std::exchange(m_link, nullptr)->deleteLater();
        setState(State::Idle);
        followCriteria();
        emit runEnded(end);
    });
    QMetaObject::invokeMethod(m_link, &WorkerLink::start);
    setState(State::Running);
}

void Session::setTarget(const QString& target) {
    if (std::exchange(m_command.target, target) != target) emit targetChanged();
}

void Session::stop() {
    if (m_state != State::Running) return;
    QMetaObject::invokeMethod(m_link, &WorkerLink::stop);
    setState(State::Stopping);
}

void Session::open(const QString& path, const VerdictOptions& typed) {
    open(path, typed, nullptr);
}

void Session::recover() {
    if (const std::shared_ptr<SafetyCopy> copy = SafetyCopy::findLeftBehind(m_safetyFolder))
        open(copy->path(), {}, copy);
}

void Session::open(const QString& path, const VerdictOptions& typed, const std::shared_ptr<SafetyCopy>& copy) {
    ++m_runNumber;
    m_wantedCriteria.reset();
    setState(State::Opening);
    inBackground([this, path, typed, copy]() -> Continuation {
        // Also if it fails.
        const auto idleAgain =
            qScopeGuard([this] { QMetaObject::invokeMethod(this, [this] { setState(State::Idle); }); });
        // Before reading, so that a copy that holds no run is not offered for ever.
        if (copy) copy->adopt();
        RunResults results = readRun(path);
        results.add(typed.criteria(results.criteria));
        return [this, path, copy, run = snapshotOf(std::move(results))] {
            m_safetyCopy = copy;
            show(run, copy == nullptr);
            emit opened(copy ? QString() : path);
        };
    });
}

void Session::openBaseline(const QString& path) {
    inBackground([this, path]() -> Continuation {
        return [this, path, run = snapshotOf(readRun(path))] {
            m_selection.setBaselineRun(run, QFileInfo(path).fileName());
        };
    });
}

void Session::amend(const std::function<void(RunResults&)>& change, const std::function<void(const QString&)>& then) {
    inBackground([this, change, then, before = run(), number = m_runNumber]() -> Continuation {
        Run amended;
        QString fault;
        try {
            RunResults results = before->results;
            change(results);
            amended = snapshotOf(std::move(results));
        } catch (const std::exception& error) {
            fault = QString::fromUtf8(error.what());
        }
        return [=, this] {
            if (number != m_runNumber) return;
            // Another change has come meanwhile.
            if (run() != before) return amend(change, then);
            if (amended) show(amended, amended->criteria != before->criteria && !unsaved());
            then(fault);
        };
    });
}

void Session::setCriteria(const VerdictCriteria& criteria) {
    m_wantedCriteria = criteria;
    if (m_link != nullptr) {
        QMetaObject::invokeMethod(m_link, [link = m_link, criteria] { link->setCriteria(criteria); });
    } else {
        followCriteria();
    }
}

void Session::followCriteria() {
    if (!run() || !m_wantedCriteria || m_wantedCriteria == run()->criteria) return;
    amend([criteria = *m_wantedCriteria](RunResults& results) { results.add(criteria); },
          [this](const QString& fault) {
              // The user may have chosen again meanwhile.
              if (fault.isEmpty()) followCriteria();
          });
}

void Session::afterFiles(const Continuation& then) {
    inBackground([then] { return then; });
}

void Session::save(const QString& path, TextInRun text, const Continuation& then) {
    inBackground([this, path, text, then, run = run()]() -> Continuation {
        requireOutputs({path.toStdString()}, {});
        saveRun(path.toStdString(), run->results, text);
        return [this, path, text, then, run] {
            if (run == this->run() && text == TextInRun::Kept) m_savedRun = run;
            if (!unsaved() && m_state == State::Idle) m_safetyCopy.reset();
            emit stateChanged();
            emit wrote(path);
            if (then) then();
        };
    });
}

void Session::exportTo(const QString& path, const Exporter& make, const Continuation& then) {
    inBackground([this, path, make, then, run = run()]() -> Continuation {
        requireOutputs({path.toStdString()}, {});
        writeFile(path.toStdString(), make(run->results));
        return [this, path, then] {
            emit wrote(path);
            if (then) then();
        };
    });
}

void Session::exportToClipboard(const Exporter& make) {
    inBackground([this, make, run = run()]() -> Continuation {
        return [this, text = QString::fromStdString(make(run->results))] {
            QGuiApplication::clipboard()->setText(text);
            emit copied();
        };
    });
}

void Session::setState(State state) {
    m_state = state;
    emit stateChanged();
}

void Session::show(const Run& run, bool saved) {
    if (saved) m_savedRun = run;
    m_selection.setRun(run);
    emit stateChanged();
}

void Session::inBackground(const std::function<Continuation()>& work) {
    m_fileThread.start([this, work] {
        Continuation next;
        try {
            next = work();
        } catch (const std::exception& error) {
            const bool badInput = dynamic_cast<const InputError*>(&error) != nullptr;
            next = [this, cause = QString::fromUtf8(error.what()), badInput] { emit fileFailed(cause, badInput); };
        }
        QMetaObject::invokeMethod(this, next);
    });
}

}  // namespace kvscope
