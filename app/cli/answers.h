#pragma once

#include <optional>

#include "app/cli/terminal.h"
#include "engine/jobs/serve.h"
#include "engine/support/input_error.h"

namespace kvscope {

// Serves a request under a progress line, until a signal stops it. `keep` gets every record.
RunEnd serveWithProgress(const WorkerRequest& request, const auto& keep, Trace* trace = nullptr) {
    ProgressLine line;
    const auto showAndKeep = [&](const Record& record) {
        line.show(record);
        keep(record);
    };
    Job job(showAndKeep, stopOnSignal());
    if (trace != nullptr) job.traceInto(*trace);
    return serve(request, job);
}

// For a request that follows up a run: its records join that run, but for the end, which is the request's own.
inline RunEnd serveInto(RunResults& run, const WorkerRequest& request) {
    return serveWithProgress(request, [&](const Record& record) {
        if (!std::holds_alternative<RunEnd>(record)) run.add(record);
    });
}

// Serves a request that answers with one record, under a progress line. Throws why it did not finish.
template <typename Answer>
Answer answerTo(const WorkerRequest& request) {
    std::optional<Answer> answer;
    const RunEnd end = serveWithProgress(request, [&](const Record& record) {
        if (const auto* found = std::get_if<Answer>(&record)) answer = *found;
    });
    if (end.outcome == Outcome::Refused) throw InputError("{}", end.message);
    if (end.outcome == Outcome::Stopped) throw Stopped();
    if (end.outcome == Outcome::Failed) throw std::runtime_error(end.message);
    return answer.value();
}

}  // namespace kvscope
