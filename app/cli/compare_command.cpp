#include "app/cli/commands.h"
#include "app/cli/terminal.h"
#include "engine/jobs/compare.h"
#include "engine/records/run_file.h"
#include "engine/report/reports.h"
#include "engine/support/files.h"

namespace kvscope {

ExitStatus runCompare(const CompareRequest& request, const std::string& runPath, const std::string& jsonPath) {
    requireOutputs({runPath, jsonPath}, {request.textPath, request.tokensPath});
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
    const RunEnd end = compare(request, job);
    line.erase();

    if (end.outcome != Outcome::Finished) {
        writeToStderr(end.outcome == Outcome::Stopped ? "Stopped." : end.message);
    }
    if (results.start) {
        // The file grew by increments; their sums are a fraction of its size.
        std::error_code unreadable;
        if (std::filesystem::is_regular_file(runPath, unreadable)) saveRun(runPath, results, TextInRun::Kept);
        if (!jsonPath.empty()) writeFile(jsonPath, jsonReport(results));
        writeToStdout(textReport(results));
    }
    return exitStatusOf(end.outcome);
}

}  // namespace kvscope
