#include "app/cli/commands.h"
#include "app/cli/terminal.h"
#include "app/options/compare_options.h"
#include "engine/jobs/compare.h"
#include "engine/records/run_file.h"
#include "engine/report/reports.h"
#include "engine/support/files.h"

namespace kvscope {

ExitStatus runCompare(const CompareRequest& request, const std::string& runPath, const std::string& jsonPath,
                      const std::string& tracePath) {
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
    const RunEnd end = compare(request, job);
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
