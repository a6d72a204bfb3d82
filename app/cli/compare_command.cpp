#include "app/cli/commands.h"
#include "app/cli/terminal.h"
#include "app/options/compare_options.h"
#include "engine/jobs/serve.h"
#include "engine/records/run_file.h"
#include "engine/report/reports.h"
#include "engine/support/files.h"

namespace kvscope {
namespace {

// Returns how the last one ended.
RunEnd addFollowUps(const CompareOutputs& outputs, RunResults& results, ProgressLine& line) {
    const auto keep = [&](const Record& record) {
        line.show(record);
        if (!std::holds_alternative<RunEnd>(record)) results.add(record);
    };
    Job job(keep, stopOnSignal());
    RunEnd end;
    if (!outputs.prompt.empty()) end = serve(PromptRequest{earlierRun(results), outputs.prompt}, job);
    if (outputs.sweep && end.outcome == Outcome::Finished) end = serve(SweepRequest{earlierRun(results)}, job);
    return end;
}

}  // namespace

ExitStatus runCompare(const CompareRequest& request, const CompareOutputs& outputs) {
    const std::string& runPath = outputs.runPath;
    const std::string& jsonPath = outputs.jsonPath;
    const std::string& tracePath = outputs.tracePath;
    requireOutputs({runPath, jsonPath, tracePath}, inputsOf(request));
    std::optional<GrowingRunFile> runFile;
    if (!runPath.empty()) runFile.emplace(runPath);

    RunResults results;
    ProgressLine line;
    const auto keep = [&](const Record& record) {
        line.show(record);
        results.add(record);
        if (runFile) runFile->append(record);
    };
    Job job(keep, stopOnSignal());
    Trace trace;
    if (!tracePath.empty()) job.traceInto(trace);
    RunEnd end = serve(request, job);
    if (end.outcome == Outcome::Finished) end = addFollowUps(outputs, results, line);
    line.erase();

    if (end.outcome != Outcome::Finished) {
        writeToStderr(end.outcome == Outcome::Stopped ? "Stopped." : end.message);
    }
    const auto finishRun = [&] {
        if (runFile && !runFile->finish(results))
            writeToStderr("Nothing was scored, so " + runPath + " stays as it was.");
    };
    if (results.start) {
        deliver(textReport(results), {{runPath, finishRun},
                                      jsonOutput(jsonPath, [&] { return jsonReport(results); }),
                                      traceOutput(tracePath, trace)});
    }
    return exitStatusOf(end.outcome);
}

}  // namespace kvscope
