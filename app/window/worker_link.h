#pragma once

#include <QElapsedTimer>
#include <QProcess>
#include <QTimer>

#include "engine/records/compare_request.h"
#include "engine/records/record_stream.h"
#include "engine/records/run_file.h"
#include "views/run_snapshot.h"

namespace kvscope {

// One run of the worker. It lives on a thread of its own, where it turns the worker's records into snapshots.
class WorkerLink : public QObject {
    Q_OBJECT

public:
    // With a `runPath`, the records also go to that file as they come.
    WorkerLink(QString program, CompareRequest request, std::string runPath);
    ~WorkerLink() override;

    void start();
    // Asks first, and kills a worker that does not answer.
    void stop();

signals:
    void progressed(const kvscope::Progress& progress);
    // `inFile` says that the run's file holds all of it.
    void advanced(const kvscope::Run& run, bool inFile);
    void fileFailed(const QString& cause);
    // Always comes, once and last.
    void ended(const kvscope::RunEnd& end);

private:
    void readRecords();
    void keep(const Record& record);
    void finishFile();
    void publish();
    void finish();
    RunEnd endOfSilentWorker() const;

    QString m_program;
    CompareRequest m_request;
    std::string m_runPath;
    std::optional<GrowingRunFile> m_file;
    bool m_saved = false;
    QProcess* m_process;
    QTimer* m_publishTimer;
    RecordDecoder m_decoder;
    RunResults m_results;
    QByteArray m_errorTail;
    std::string m_streamFault;
    QElapsedTimer m_sinceStart;
    bool m_stopping = false;
};

}  // namespace kvscope
