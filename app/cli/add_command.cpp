#include "app/cli/add_command.h"

#include "app/cli/answers.h"
#include "app/cli/commands.h"
#include "app/options/compare_options.h"
#include "app/options/verdict_options.h"
#include "engine/jobs/follow_ups.h"
#include "engine/jobs/run_description.h"
#include "engine/records/added_lanes.h"
#include "engine/records/run_file.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

struct AddArguments {
    std::string runPath;
    std::vector<std::string> formats;
    bool triesFixes = false;
    bool attributes = false;
    int attributedWindows = 0;
    std::string model;
    VerdictOptions verdict;
    std::string outPath;
    std::string jsonPath;
};

ExitStatus runAdd(const AddArguments& arguments) {
    if (arguments.formats.empty() && !arguments.triesFixes && !arguments.attributes)
        throw InputError("There is nothing to add. Give --format, --try-fix or --attribute.");
    RunResults run = openRun(arguments.runPath);
    const VerdictCriteria criteria = arguments.verdict.criteria(run.criteria);
    const std::string& outPath = arguments.outPath.empty() ? arguments.runPath : arguments.outPath;
    // What could be read of a damaged file must not take the place of the rest.
    if (!run.end && arguments.outPath.empty())
        throw InputError("{} is cut short, so it is not replaced. Name another file with --out.", arguments.runPath);
    if (!arguments.model.empty()) run.start.value().origin.model = originOfModel(arguments.model);
    CompareRequest read = repeatable(earlierRun(run));
    read.formats.append_range(arguments.formats);
    requireOutputs({outPath, arguments.jsonPath}, inputsOf(read));
    requireOutputs({arguments.jsonPath}, {arguments.runPath});
    if (run.tokens.empty())
        throw InputError("This run does not hold its text, so nothing can join it. Repeat the run.");

    std::vector<NewLane> lanes;
    for (const std::string& format : arguments.formats) lanes.push_back({format});
    const size_t lanesBefore = run.start.value().lanes.size();
    RunEnd end = lanes.empty() ? RunEnd{} : measureMoreLanes(run, lanes);
    if (end.outcome == Outcome::Finished && arguments.triesFixes) end = tryFixes(run, criteria);
    if (end.outcome == Outcome::Finished && arguments.attributes)
        end = attributeLanes(run, arguments.attributedWindows);
    if (end.outcome != Outcome::Finished) {
        writeToStderr(causeOf(end));
        if (run.start.value().lanes.size() == lanesBefore) return exitStatusOf(end.outcome);
    }
    deliverRun(run, criteria, outPath, arguments.jsonPath);
    return end.outcome == Outcome::Finished ? gateStatus(run, arguments.verdict) : exitStatusOf(end.outcome);
}

}  // namespace

RunEnd measureMoreLanes(RunResults& run, std::span<const NewLane> lanes) {
    std::vector<Record> answer;
    const auto keep = [&](const Record& record) {
        if (!std::holds_alternative<Progress>(record)) answer.push_back(record);
    };
    RunEnd end;
    const RunEnd joining = outcomeOf([&] {
        end = serveWithProgress(lanesRequest(run, lanes), keep);
        if (end.outcome == Outcome::Finished) addLanes(run, answer, end);
    });
    return joining.outcome == Outcome::Finished ? end : joining;
}

RunEnd tryFixes(RunResults& run, const VerdictCriteria& criteria) {
    const std::vector<NewLane> fixes = fixesToTry(findingsOf(run, summarize(run), criteria.engine));
    if (!fixes.empty()) return measureMoreLanes(run, fixes);
    writeToStderr("Note: No finding has a remedy that is still to be tried.");
    return {};
}

RunEnd attributeLanes(RunResults& run, int windows) {
    try {
        return serveInto(run, attributionRequest(run, {}, windows));
    } catch (const InputError& nothingToTrace) {
        writeToStderr(nothingToTrace.what());
        return {};
    }
}

void addAttributeOptions(CLI::App& command, bool& attributes, int& windows) {
    auto* flag = command.add_flag("--attribute", attributes, "Also trace each format's KL to K, V and each layer");
    command.add_option("--attribute-windows", windows, "Windows for that (default: the first 1024 tokens)")
        ->transform(wholeNumber(1, std::numeric_limits<int>::max()))
        ->needs(flag);
}

void addTryFixFlag(CLI::App& command, bool& triesFixes) {
    command.add_flag("--try-fix", triesFixes, "Measure the findings' remedies, as more formats of the run");
}

void addAdd(CLI::App& app, ExitStatus& status) {
    const auto arguments = std::make_shared<AddArguments>();
    CLI::App& command = *app.add_subcommand("add", "Add formats or fixes to a saved run, without repeating its others");
    command.add_option("RUN", arguments->runPath, "A run that was saved with its text")->required();
    command.add_option("--format", arguments->formats, "A format to add; repeat for more")
        ->type_name("F")
        ->allow_extra_args(false);
    addTryFixFlag(command, arguments->triesFixes);
    addAttributeOptions(command, arguments->attributes, arguments->attributedWindows);
    command.add_option("--model", arguments->model, "Where the run's model is, if it has moved")->type_name("M");
    addVerdictOptions(command, arguments->verdict);
    command.add_option("--out", arguments->outPath, "Save the run here (default: in its own place)")
        ->type_name("RUN.kvs");
    addJsonOption(command, arguments->jsonPath);
    command.callback([arguments, &status] { status = runAdd(*arguments); });
}

}  // namespace kvscope
