#include "app/window/worker_process.h"

#include <QTimer>
#include <csignal>
#include <format>

namespace kvscope {
namespace {

constexpr int millisecondsToStop = 3000;
constexpr qsizetype errorTailBytes = 600;

}  // namespace

WorkerProcess::WorkerProcess(QString program, WorkerRequest request, QObject* parent)
    : QObject(parent), m_program(std::move(program)), m_request(std::move(request)), m_process(new QProcess(this)) {
    connect(m_process, &QProcess::readyReadStandardOutput, this, &WorkerProcess::readRecords);
    connect(m_process, &QProcess::readyReadStandardError, this,
            [this] { m_errorTail = (m_errorTail + m_process->readAllStandardError()).right(errorTailBytes); });
    connect(m_process, &QProcess::finished, this, &WorkerProcess::finish);
    connect(m_process, &QProcess::errorOccurred, this, [this](QProcess::ProcessError error) {
        if (error == QProcess::FailedToStart) finish();
    });
}

WorkerProcess::~WorkerProcess() {
    m_process->disconnect(this);
    m_process->kill();
    m_process->waitForFinished();
}

void WorkerProcess::start() {
    m_process->start(m_program, {"worker"});
    if (m_process->isOpen()) m_process->write(QByteArray::fromStdString(encodeWorkerRequest(m_request) + '\n'));
}

void WorkerProcess::stop() {
    m_stopping = true;
    m_process->closeWriteChannel();
    QTimer::singleShot(millisecondsToStop, m_process, &QProcess::kill);
}

void WorkerProcess::abandon(const std::string& fault) {
    m_streamFault = fault;
    m_process->kill();
}

void WorkerProcess::readRecords() {
    const QByteArray bytes = m_process->readAllStandardOutput();
    if (!m_streamFault.empty()) return;
    try {
        m_decoder.feed({bytes.constData(), static_cast<size_t>(bytes.size())});
        for (std::optional<Record> record; m_streamFault.empty() && (record = m_decoder.next());) {
            if (const auto* progress = std::get_if<Progress>(&*record)) {
                emit progressed(*progress);
            } else if (const auto* end = std::get_if<RunEnd>(&*record)) {
                m_end = *end;
            } else {
                if (!m_sinceFirstRecord.isValid()) m_sinceFirstRecord.start();
                emit recorded(std::make_shared<Record>(std::move(*record)));
            }
        }
    } catch (const std::exception& error) {
        abandon(error.what());
    }
}

void WorkerProcess::finish() {
    emit ended(m_end.value_or(endOfSilentWorker()));
}

RunEnd WorkerProcess::endOfSilentWorker() const {
    RunEnd end{Outcome::Failed,
               {},
               m_sinceFirstRecord.isValid() ? static_cast<double>(m_sinceFirstRecord.elapsed()) / 1000 : 0};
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
        end.message = std::format("The worker exited with status {} before it had finished.", code);
    }
    if (end.outcome == Outcome::Failed && !m_errorTail.trimmed().isEmpty()) {
        end.message += " It last wrote: " + QString::fromUtf8(m_errorTail).simplified().toStdString();
    }
    return end;
}

}  // namespace kvscope
