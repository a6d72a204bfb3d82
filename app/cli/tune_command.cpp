#include "app/cli/tune_command.h"

#include <nlohmann/json.hpp>

#include <format>
#include <limits>

#include "app/cli/answers.h"
#include "app/cli/audit_command.h"
#include "app/cli/text_options.h"
#include "app/cli/typed_sizes.h"
#include "app/options/command_line.h"
#include "app/options/verdict_options.h"
#include "engine/format/format.h"
#include "engine/format/typed_values.h"
#include "engine/jobs/follow_ups.h"
#include "engine/records/run_file.h"
#include "engine/report/tuning_tables.h"
#include "engine/support/files.h"

namespace kvscope {
namespace {

constexpr std::string_view usualPlanPath = "plan.json";

struct TuneArguments {
    TuneRequest tune;
    VerdictOptions verdict;
    std::vector<std::string> presets;
    std::string bits;
    std::string memory;
    int heldTokens = 0;
    std::string runPath;
    std::string planPath;
    std::string jsonPath;
};

double readBits(const std::string& typed) {
    try {
        return readNumber(typed, 0.5, 32);
    } catch (const InputError& expected) {
        throw InputError("--bits is '{}', but it must be {}, such as 4.5.", typed, expected.what());
    }
}

TuneGoal goalOf(const TuneArguments& arguments) {
    const VerdictCriteria criteria = arguments.verdict.criteria();
    TuneGoal goal = arguments.tune.goal;
    goal.engine = criteria.engine;
    if (!arguments.verdict.maxKl.empty()) goal.klLimit = criteria.klLimit;
    if (!arguments.bits.empty()) goal.bitsPerValue = readBits(arguments.bits);
    if (arguments.memory.empty()) return goal;
    goal.bytesPerToken = static_cast<double>(readBytes("--memory", arguments.memory)) / arguments.heldTokens;
    if (goal.bytesPerToken == 0) throw InputError("--memory is 0, which holds no cache. Give a larger size.");
    return goal;
}

std::vector<std::string> presetsOf(const TuneArguments& arguments, const std::string& engine) {
    for (const std::string& typed : arguments.presets) {
        const Preset* preset = presetOf(parseFormat(typed).name);
        if (preset != nullptr && preset->engine == engine) continue;
        throw InputError("--format narrows the search to some presets of --engine, and {} is not one of them. {}",
                         typed,
                         engine.empty() ? "Add --engine, or use --memory-of." : "'kvscope-cli formats' lists them.");
    }
    return arguments.presets;
}

// A plan that was not asked for by name never replaces a file.
std::string planPathOf(const TuneArguments& arguments) {
    if (arguments.planPath.empty()) {
        std::error_code unreadable;
        std::string path(usualPlanPath);
        for (int number = 2; std::filesystem::exists(path, unreadable); ++number)
            path = std::format("plan-{}.json", number);
        return path;
    }
    if (isPlanFile(arguments.planPath) || isStream(arguments.planPath)) return arguments.planPath;
    throw InputError("--format takes a plan only from a name that ends in .json, and --out is '{}'. Add that ending.",
                     arguments.planPath);
}

std::string nextStepsText(const Tuning& tuning, const std::string& planPath, const std::string& scalesFolder) {
    if (!scalesFolder.empty()) return scalesFolderText(scalesFolder, tuning.flags, tuning.choices.front().name);
    if (isStream(planPath)) return {};
    return std::format("\nTo use the plan in compare, generate or capacity:\n    --format {}\n",
                       printable(pathArgument(planPath)));
}

ExitStatus runTune(const TuneArguments& arguments) {
    std::optional<RunResults> run;
    TuneRequest request = arguments.tune;
    request.goal = goalOf(arguments);
    if (!arguments.runPath.empty()) {
        request = tuneRequest(run.emplace(openRun(arguments.runPath)), request.goal);
        // What could be read of a damaged file must not take the place of the rest.
        if (!run->end)
            throw InputError("{} is cut short, so nothing is added to it. Repeat the run.", arguments.runPath);
        requireModelOf(earlierRun(*run));
        request.scalesFolder = arguments.tune.scalesFolder;
    }
    const std::string planPath = planPathOf(arguments);
    request.request.formats = {request.goal.memoryOf};
    requireOutputs({planPath, arguments.jsonPath, arguments.runPath}, inputsOf(request.request));
    request.request.formats = presetsOf(arguments, request.goal.engine);

    const auto tuning = answerTo<Tuning>(request);
    const auto report = [&] {
        Json json{{"schema", schemaVersion}};
        json.update(tuningJson(tuning));
        return documentOf(json);
    };
    const auto addToRun = [&] {
        run->add(tuning);
        saveRun(arguments.runPath, *run, TextInRun::Kept);
    };
    deliver(tuningText(tuning) + nextStepsText(tuning, planPath, request.scalesFolder),
            {jsonOutput(planPath, [&] { return tuning.plan; }),
             jsonOutput(arguments.jsonPath, report),
             {arguments.runPath, addToRun}});
    return arguments.verdict.maxKl.empty() || tuning.passes() ? ExitDone : ExitOverKlLimit;
}

}  // namespace

void addTune(CLI::App& app, ExitStatus& status) {
    const auto arguments = std::make_shared<TuneArguments>();
    CLI::App& command =
        *app.add_subcommand("tune", "Search each layer's K and V formats under a memory budget or a KL limit");
    addTextOptions(command, arguments->tune.request,
                   "Windows, half to search on and half to confirm on (default: 4096 tokens, 32768 on a GPU)");
    const std::vector<CLI::Option*> ofText =
        command.get_options([](CLI::Option* each) { return each->get_name() != "--help"; });
    auto* run =
        command.add_option("RUN", arguments->runPath, "A saved run: tune on its text, and add the result to it");
    for (CLI::Option* option : ofText) run->excludes(option);

    addVerdictOptions(command, arguments->verdict);
    command.add_option("--format", arguments->presets, "Keep to this preset of the engine; repeat for more")
        ->type_name("F")
        ->allow_extra_args(false);
    auto* bits =
        command.add_option("--bits", arguments->bits, "Budget: bits a value, with scales and unquantized tokens");
    auto* like = command.add_option("--memory-of", arguments->tune.goal.memoryOf, "Budget: what this format holds");
    auto* memory = command.add_option("--memory", arguments->memory, "Budget: this much for the tokens of --hold");
    auto* hold = command.add_option("--hold", arguments->heldTokens, "Tokens that --memory must hold");
    bits->type_name("X")->excludes(like)->excludes(memory);
    like->type_name("F")->excludes(memory);
    memory->type_name("SIZE")->needs(hold);
    hold->transform(wholeNumber(1, std::numeric_limits<int>::max()))->needs(memory);
    command.add_option("--out", arguments->planPath, "The plan (default: plan.json, or a free name beside it)")
        ->type_name("PLAN.json");
    command
        .add_option("--scales", arguments->tune.scalesFolder,
                    "With --engine vllm: use calibrated fp8 scales, and write them to this new folder")
        ->type_name("FOLDER");
    addJsonOption(command, arguments->jsonPath);
    command.callback([arguments, &status] { status = runTune(*arguments); });
}

}  // namespace kvscope
