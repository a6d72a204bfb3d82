#include "app/cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <format>
#include <print>
#include <system_error>
#include <utility>

#include "engine/report/terminal_text.h"
#include "engine/report/trace_report.h"
#include "engine/support/files.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr double secondsBetweenLogLines = 5;

size_t terminalColumns() {
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void writeToStdout(std::string_view bytes) {
    if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size() || std::fflush(stdout) != 0) {
        throw std::system_error(errno, std::generic_category(), "Cannot write to standard output");
    }
}

void writeToStderr(std::string_view message) {
    static_cast<void>(std::fputs(printableLines(message).c_str(), stderr));
}

Output jsonOutput(const std::string& path, std::function<std::string()> document) {
    return {path, [path, document = std::move(document)] { writeFile(path, document()); }};
}

Output traceOutput(const std::string& path, const Trace& trace) {
    return jsonOutput(path, [&] {
        if (trace.omittedEvents > 0) {
            writeToStderr(std::format("The trace holds the first {} kernels, and leaves out the other {}.",
                                      trace.events.size(), trace.omittedEvents));
        }
        if (trace.droppedRecords > 0)
            writeToStderr(std::format("The trace has gaps: CUPTI dropped {} records.", trace.droppedRecords));
        return chromeTrace(trace);
    });
}

void deliver(const std::string& text, const std::vector<Output>& outputs) {
    // A reader that has left, such as head, must not end the process before its files are written.
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
    std::vector<std::string> causes;
    const auto attempt = [&](const std::function<void()>& write) {
        try {
            write();
        } catch (const std::exception& error) {
            causes.emplace_back(error.what());
        }
    };
    if (std::ranges::any_of(outputs, isStandardOutput, &Output::path)) {
        static_cast<void>(std::fputs(text.c_str(), stderr));
    } else {
        attempt([&] { writeToStdout(text); });
    }
    for (const Output& output : outputs) {
        if (!output.path.empty()) attempt(output.write);
    }
    if (!causes.empty()) throw std::runtime_error(joined(causes, "\n"));
}

std::atomic<bool>& stopOnSignal() {
    static std::atomic<bool> stopRequested;
    struct sigaction action{};
    action.sa_handler = [](int) { stopRequested = true; };
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
    return stopRequested;
}

ProgressLine::ProgressLine() : m_onTerminal(isatty(STDERR_FILENO) == 1) {}

void ProgressLine::show(const Record& record) {
    const auto* progress = std::get_if<Progress>(&record);
    if (progress == nullptr) return;
    std::string text = std::format("{}: {:.0f}%", printable(progress->activity), 100 * progress->fraction);
    if (progress->secondsLeft >= 0) text += std::format(", about {} left", formatDuration(progress->secondsLeft));
    if (m_onTerminal) {
        // A line that wraps could not be redrawn.
        std::print(stderr, "\r{:.{}}\x1b[K", text, terminalColumns() - 1);
        m_drawn = true;
    } else if (m_sinceLogged.seconds() >= secondsBetweenLogLines) {
        writeToStderr(text);
        m_sinceLogged = {};
    }
}

void ProgressLine::erase() {
    if (std::exchange(m_drawn, false)) static_cast<void>(std::fputs("\r\x1b[K", stderr));
}

}  // namespace kvscope
