#include <unistd.h>

#include <thread>

#include "app/cli/commands.h"
#include "app/cli/terminal.h"
#include "engine/jobs/compare.h"
#include "engine/records/record_stream.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

constexpr size_t longestRequestBytes = 1 << 20;

// Unbuffered, because a thread that waits inside stdio would hold its lock while the process exits.
std::string readLine() {
    std::string line;
    char next = 0;
    while (line.size() < longestRequestBytes && read(STDIN_FILENO, &next, 1) == 1 && next != '\n') line += next;
    return line;
}

void stopWhenStdinCloses(std::atomic<bool>& stopRequested) {
    std::thread([&stopRequested] {
        char ignored = 0;
        while (read(STDIN_FILENO, &ignored, 1) == 1) {
        }
        stopRequested = true;
    }).detach();
}

}  // namespace

ExitStatus runWorker() {
    std::atomic<bool>& stopRequested = stopOnSignal();
    Job job([](const Record& record) { writeToStdout(encodeFrame(record)); }, stopRequested);
    writeToStdout(streamHeader());
    CompareRequest request;
    try {
        request = decodeRequest(readLine());
    } catch (const InputError& error) {
        job.send(RunEnd{Outcome::Refused, error.what()});
        return ExitBadInput;
    }
    stopWhenStdinCloses(stopRequested);
    return exitStatusOf(compare(request, job).outcome);
}

}  // namespace kvscope
