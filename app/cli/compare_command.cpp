#include <format>
#include <ranges>

#include "app/cli/add_command.h"
#include "app/cli/answers.h"
#include "app/cli/commands.h"
#include "app/options/command_line.h"
#include "app/options/compare_options.h"
#include "engine/jobs/model_setup.h"
#include "engine/records/run_keeper.h"
#include "engine/report/reports.h"
#include "engine/support/files.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

// Returns how the last one ended.
RunEnd addFollowUps(const CompareOutputs& outputs, RunResults& run) {
    RunEnd end;
    if (!outputs.prompt.empty()) end = serveInto(run, PromptRequest{earlierRun(run), outputs.prompt});
    if (outputs.probesRecall && end.outcome == Outcome::Finished)
        end = serveInto(run, RecallRequest{earlierRun(run), outputs.recall});
    if (outputs.sweep && end.outcome == Outcome::Finished) end = serveInto(run, SweepRequest{earlierRun(run)});
    return end;
}

}  // namespace

ExitStatus runAndReport(const WorkerRequest& request, const std::vector<std::filesystem::path>& inputs,
                        const VerdictOptions& verdict, const CompareOutputs& outputs,
                        std::optional<Resumption> resumption) {
    const VerdictCriteria criteria = verdict.criteria(resumption.and_then(&Resumption::savedCriteria));
    const std::string& runPath = outputs.runPath;
    const std::string& jsonPath = outputs.jsonPath;
    const std::string& tracePath = outputs.tracePath;
    requireOutputs({runPath, jsonPath, tracePath}, inputs);

    RunKeeper keeper(criteria, runPath, std::move(resumption));
    RunResults& results = keeper.results();
    Trace trace;
    const auto keep = [&](const Record& record) { keeper.keep(record); };
    RunEnd end = serveWithProgress(request, keep, tracePath.empty() ? nullptr : &trace);
    if (end.outcome == Outcome::Finished && outputs.triesFixes) end = tryFixes(results, criteria);
    if (end.outcome == Outcome::Finished && outputs.attribute) end = attributeLanes(results, outputs.attributedWindows);
    if (end.outcome == Outcome::Finished) end = addFollowUps(outputs, results);

    if (end.outcome != Outcome::Finished) writeToStderr(causeOf(end));
    const auto finishRun = [&] {
        if (!keeper.finishFile()) return writeToStderr("Nothing was scored, so " + runPath + " stays as it was.");
        if (!isStream(runPath) && obstacleToResuming(results).empty())
            writeToStderr("To go on from here: kvscope-cli resume " + pathArgument(runPath));
    };
    if (results.start) {
        deliver(textReport(results, criteria), {{runPath, finishRun},
                                                jsonOutput(jsonPath, [&] { return jsonReport(results, criteria); }),
                                                traceOutput(tracePath, trace)});
    }
    return end.outcome == Outcome::Finished ? gateStatus(results, verdict) : exitStatusOf(end.outcome);
}

void deliverRun(RunResults& run, const VerdictCriteria& criteria, const std::string& runPath,
                const std::string& jsonPath) {
    run.add(criteria);
    deliver(textReport(run, criteria), {{runPath, [&] { saveRun(runPath, run, TextInRun::Kept); }},
                                        jsonOutput(jsonPath, [&] { return jsonReport(run, criteria); })});
}

std::vector<std::string> formatsToTry(const std::string& engine, const std::string& model) {
    const ModelDescription description =
        withProgress([&](Job& job) { return describeShapeOrModel({}, 0, model, job); });
    std::vector<std::string> names;
    for (const std::string& name : formatsOfEngine(engine)) {
        try {
            shapeCache(parseFormat(name), description.layers, description.type, defaultPageTokens, smallestCtx);
            names.push_back(name);
        } catch (const InputError& error) {
            writeToStderr(std::format("Leaving out {}. {}", name, error.what()));
        }
    }
    if (names.empty()) throw InputError("No format of {} fits this model. Name others with --format.", engine);
    return names;
}

}  // namespace kvscope
