#include "app/window/session.h"

#include <QFileInfo>
#include <QResource>
#include <sstream>

#include "app/window/worker_link.h"
#include "engine/report/reports.h"
#include "engine/support/files.h"
#include "engine/support/input_error.h"

// The macro cannot be used in a namespace.
static void loadRecording() {
    Q_INIT_RESOURCE(recording);
}

namespace kvscope {
namespace {

Run readRun(const QString& path) {
    if (path != Session::recordingPath) return snapshotOf(openRun(path.toStdString()));
    std::istringstream bytes(QResource(path).uncompressedData().toStdString());
    return snapshotOf(openRun(bytes, "the recording"));
}

}  // namespace

Session::Session(QString workerProgram) : m_workerProgram(std::move(workerProgram)) {
    loadRecording();
    // One at a time, so that a file is saved before it is opened again.
    m_fileThread.setMaxThreadCount(1);
    m_linkThread.start();
}

Session::~Session() {
    m_linkThread.quit();
    m_linkThread.wait();
    m_fileThread.waitForDone();
}

void Session::start(const CompareRequest& request, const std::string& runPath) {
    ++m_runNumber;
    m_link = new WorkerLink(m_workerProgram, request, runPath);
    m_link->moveToThread(&m_linkThread);
    connect(&m_linkThread, &QThread::finished, m_link, &QObject::deleteLater);
    connect(m_link, &WorkerLink::progressed, this, &Session::progressed);
    connect(m_link, &WorkerLink::advanced, this, &Session::show);
    connect(m_link, &WorkerLink::advanced, this, &Session::runBegan, Qt::SingleShotConnection);
    connect(m_link, &WorkerLink::fileFailed, this, [this](const QString& cause) { emit fileFailed(cause, false); });
    connect(m_link, &WorkerLink::ended, this, [this](const RunEnd& end) {
        std::exchange(m_link, nullptr)->deleteLater();
        setState(State::Idle);
        emit runEnded(end);
    });
    QMetaObject::invokeMethod(m_link, &WorkerLink::start);
    setState(State::Running);
}

void Session::stop() {
    if (m_state != State::Running) return;
    QMetaObject::invokeMethod(m_link, &WorkerLink::stop);
    setState(State::Stopping);
}

void Session::open(const QString& path) {
    ++m_runNumber;
    setState(State::Opening);
    inBackground([this, path]() -> Continuation {
        // Also if it fails.
        const auto idleAgain =
            qScopeGuard([this] { QMetaObject::invokeMethod(this, [this] { setState(State::Idle); }); });
        return [this, path, run = readRun(path)] {
            show(run, true);
            emit opened(path);
        };
    });
}

void Session::openBaseline(const QString& path) {
    inBackground([this, path]() -> Continuation {
        return [this, path, run = readRun(path)] { m_selection.setBaselineRun(run, QFileInfo(path).fileName()); };
    });
}

void Session::join(std::vector<Record> records, const std::function<void(const QString&)>& then) {
    inBackground([this, then, records = std::move(records), before = run(), number = m_runNumber]() -> Continuation {
        Run joined;
        QString fault;
        try {
            RunResults results = before->results;
            for (const Record& record : records) results.add(record);
            joined = snapshotOf(std::move(results));
        } catch (const std::exception& error) {
            fault = QString::fromUtf8(error.what());
        }
        return [=, this] {
            if (number != m_runNumber) return;
            // Another answer has joined meanwhile.
            if (run() != before) return join(records, then);
            if (joined) show(joined, false);
            then(fault);
        };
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
            emit stateChanged();
            emit wrote(path);
            if (then) then();
        };
    });
}

void Session::exportJson(const QString& path, const Continuation& then) {
    inBackground([this, path, then, run = run()]() -> Continuation {
        requireOutputs({path.toStdString()}, {});
        writeFile(path.toStdString(), jsonReport(run->results));
        return [this, path, then] {
            emit wrote(path);
            if (then) then();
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
