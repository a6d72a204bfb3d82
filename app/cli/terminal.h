#pragma once

#include <atomic>
#include <string_view>

#include "engine/jobs/job.h"
#include "engine/records/trace.h"

namespace kvscope {

// Throws if the bytes cannot be written, so that a full disk does not pass for success.
void writeToStdout(std::string_view bytes);
// Adds the line's end. Messages quote users' files, so control characters are made plain.
void writeToStderr(std::string_view message);

// Why work that did not finish ended.
inline std::string causeOf(const RunEnd& end) {
    return end.outcome == Outcome::Stopped ? Stopped().what() : end.message;
}

// A file that a command may have been asked for.
struct Output {
    std::string path;  // empty if it was not
    std::function<void()> write;
};

Output jsonOutput(const std::string& path, std::function<std::string()> document);

// It says so if the trace is not whole.
Output traceOutput(const std::string& path, const Trace& trace);

// Prints the text, on stderr if an output takes stdout, and then writes the outputs. A failure costs none of the
// others: all causes are thrown together at the end.
void deliver(const std::string& text, const std::vector<Output>& outputs);

// From now on Ctrl+C and SIGTERM set this flag. A second one ends the process.
std::atomic<bool>& stopOnSignal();

// Shows progress on stderr: one redrawn line on a terminal, and a line now and then in a log.
class ProgressLine {
public:
    ProgressLine();
    ProgressLine(const ProgressLine&) = delete;
    ProgressLine& operator=(const ProgressLine&) = delete;
    ~ProgressLine() { erase(); }

    // Passes over all records but Progress.
    void show(const Record& record);
    void erase();

private:
    bool m_onTerminal;
    bool m_drawn = false;
    Stopwatch m_sinceLogged;
};

// Runs work(job) with a progress line, which is gone when it returns.
template <typename Work>
auto withProgress(const Work& work) {
    ProgressLine line;
    Job job([&](const Record& record) { line.show(record); }, stopOnSignal());
    return work(job);
}

}  // namespace kvscope
