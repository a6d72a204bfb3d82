#include "app/window/worker_link.h"

#include <csignal>
#include <format>

namespace kvscope {
namespace {

constexpr int millisecondsToStop = 3000;
constexpr int millisecondsBetweenSnapshots = 200;
// Snapshots of a large run take longer, and come so much less often that they leave the processor to the worker.
constexpr int restPerSnapshotTime = 20;
constexpr qsizetype errorTailBytes = 600;

}  // namespace

WorkerLink::WorkerLink(QString program, CompareRequest request, std::string runPath)
    : m_program(std::move(program)),
      m_request(std::move(request)),
      m_runPath(std::move(runPath)),
      m_process(new QProcess(this)),
      m_publishTimer(new QTimer(this)) {
    m_publishTimer->setSingleShot(true);
    m_publishTimer->callOnTimeout(this, &WorkerLink::publish);
    connect(m_process, &QProcess::readyReadStandardOutput, this, &WorkerLink::readRecords);
    connect(m_process, &QProcess::readyReadStandardError, this,
            [this] { m_errorTail = (m_errorTail + m_process->readAllStandardError()).right(errorTailBytes); });
    connect(m_process, &QProcess::finished, this, &WorkerLink::finish);
    connect(m_process, &QProcess::errorOccurred, this, [this](QProcess::ProcessError error) {
        if (error == QProcess::FailedToStart) finish();
    });
}

WorkerLink::~WorkerLink() {
    m_process->disconnect(this);
    m_process->kill();
    m_process->waitForFinished();
    finishFile();
}

void WorkerLink::start() {
    m_process->start(m_program, {"worker"});
    if (m_process->isOpen()) m_process->write(QByteArray::fromStdString(encodeRequest(m_request) + '\n'));
}

void WorkerLink::stop() {
    m_stopping = true;
    m_process->closeWriteChannel();
    QTimer::singleShot(millisecondsToStop, m_process, &QProcess::kill);
}

void WorkerLink::readRecords() {
    const QByteArray bytes = m_process->readAllStandardOutput();
    if (!m_streamFault.empty()) return;
    try {
        m_decoder.feed({bytes.constData(), static_cast<size_t>(bytes.size())});
        while (const std::optional<Record> record = m_decoder.next()) {
            if (const auto* progress = std::get_if<Progress>(&*record)) {
                emit progressed(*progress);
            } else {
                keep(*record);
            }
        }
    } catch (const std::exception& error) {
        m_streamFault = error.what();
        m_process->kill();
    }
}

void WorkerLink::keep(const Record& record) {
    m_results.add(record);
    if (!m_results.start) return;
    if (!m_sinceStart.isValid()) m_sinceStart.start();
    if (!m_publishTimer->isActive()) m_publishTimer->start();
    if (std::holds_alternative<RunStart>(record) && !m_runPath.empty()) m_file.emplace(m_runPath);
    if (m_file) m_file->append(record);
    m_saved = m_file && m_file->whole();
}

void WorkerLink::finishFile() {
    m_saved = false;
    try {
        m_saved = m_file && m_file->finish(m_results);
    } catch (const std::exception& error) {
        emit fileFailed(QString::fromUtf8(error.what()));
    }
    m_file.reset();
}

void WorkerLink::publish() {
    QElapsedTimer cost;
    cost.start();
    emit advanced(std::make_shared<const RunSnapshot>(m_results), m_saved);
    m_publishTimer->setInterval(
        std::max(millisecondsBetweenSnapshots, restPerSnapshotTime * static_cast<int>(cost.elapsed())));
}

void WorkerLink::finish() {
    const RunEnd end = m_results.end.value_or(endOfSilentWorker());
    if (!m_results.end) keep(end);
    m_publishTimer->stop();
    finishFile();
    if (m_results.start) publish();
    emit ended(end);
}

RunEnd WorkerLink::endOfSilentWorker() const {
    RunEnd end{Outcome::Failed, {}, m_sinceStart.isValid() ? static_cast<double>(m_sinceStart.elapsed()) / 1000 : 0};
    const int code = m_process->exitCode();
    if (m_process->error() == QProcess::FailedToStart) {
        end.message =
            std::format("Cannot start {}: {}. It belongs beside the window's executable; build or install it.",
                        m_program.toStdString(), m_process->errorString().toStdString());
    } else if (!m_streamFault.empty()) {
        end.message = "The worker's output cannot be read. " + m_streamFault;
    } else if (m_stopping) {
        end.outcome = Outcome::Stopped;
    } else if (m_process->exitStatus() == QProcess::CrashExit) {
        // For a crash, the code is the signal's number.
        end.message = std::format("The worker was ended by signal {}.{}", code,
                                  code == SIGKILL ? " If memory ran out, use a smaller context or fewer formats." : "");
    } else {
        end.message = std::format("The worker exited with status {} before the run's end.", code);
    }
    if (end.outcome == Outcome::Failed && !m_errorTail.trimmed().isEmpty()) {
        end.message += " It last wrote: " + QString::fromUtf8(m_errorTail).simplified().toStdString();
    }
    return end;
}

}  // namespace kvscope
