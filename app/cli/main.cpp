#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>

#include "app/cli/add_command.h"
#include "app/cli/audit_command.h"
#include "app/cli/bench_command.h"
#include "app/cli/capacity_command.h"
#include "app/cli/commands.h"
#include "app/cli/formats_command.h"
#include "app/cli/generate_command.h"
#include "app/cli/inspect_command.h"
#include "app/cli/merge_command.h"
#include "app/cli/report_command.h"
#include "app/cli/resume_command.h"
#include "app/cli/terminal.h"
#include "app/cli/tune_command.h"
#include "app/options/compare_options.h"
#include "engine/format/weight_scheme.h"
#include "engine/jobs/roundtrip.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

// The options of all commands; a run fills those of one.
struct Arguments {
    CompareRequest compare;
    std::vector<std::string> weights;
    RoundtripRequest roundtrip;
    VerdictOptions verdict;
    CompareOutputs outputs;
    std::array<std::string, 2> splicedPaths;
    ExitStatus status = ExitDone;
};

void addRecallOptions(CLI::App& command, CompareOutputs& outputs) {
    auto* recall =
        command.add_flag("--recall", outputs.probesRecall, "Also probe recall of facts by context and depth")
            ->excludes("--tokens");
    command.add_option("--recall-ctx", outputs.recall.contexts, "Its contexts (default: 512,1024,2048; more on a GPU)")
        ->transform(wholeNumber(smallestRecallCtx, largestCtx))
        ->delimiter(',')
        ->expected(1, mostRecallContexts)
        ->needs(recall);
    command.add_option("--recall-trials", outputs.recall.trials, "Texts of each length, with five facts in each")
        ->transform(wholeNumber(1, mostRecallTrials))
        ->capture_default_str()
        ->needs(recall);
}

void addCompare(CLI::App& app, Arguments& arguments) {
    CLI::App& command = *app.add_subcommand("compare", "Score a text with each cache format, and rank the formats");
    addCompareOptions(command, arguments.compare);
    addWeightsOption(command, arguments.weights);
    addVerdictOptions(command, arguments.verdict);
    CompareOutputs& outputs = arguments.outputs;
    addTryFixFlag(command, outputs.triesFixes);
    auto* out = command.add_option("--out", outputs.runPath, "Save the run, text included, for the window");
    out->type_name("RUN.kvs");
    command.add_flag("--sweep", outputs.sweep, "Also save decode times over contexts and batches")->needs(out);
    command.add_option("--prompt", outputs.prompt, "Also save each format's continuation of this text")
        ->type_name("TEXT")
        ->needs(out);
    addAttributeOptions(command, outputs.attribute, outputs.attributedWindows);
    addRecallOptions(command, outputs);
    // What follows up a run is for the merged one.
    addShardOption(command, arguments.compare.shard)
        ->needs(out)
        ->excludes("--try-fix", "--attribute", "--recall", "--sweep", "--prompt");
    addJsonOption(command, outputs.jsonPath);
    addTraceOption(command, outputs.tracePath);
    command.callback([&] {
        const std::string engine = arguments.verdict.criteria().engine;
        if (!engine.empty() && command.count("--format") == 0)
            arguments.compare.formats = formatsToTry(engine, arguments.compare.model);
        arguments.compare.formats =
            crossedWithWeights(arguments.compare.formats, arguments.compare.reference, arguments.weights);
        arguments.status = runAndReport(arguments.compare, inputsOf(arguments.compare), arguments.verdict, outputs);
    });
}

// It makes the recording that ships with the window, so --help leaves it out.
void addSplice(CLI::App& app, Arguments& arguments) {
    CLI::App& command =
        *app.add_subcommand("splice", "Make a recording of one run's quality and another's kernels")->group("");
    command.add_option("QUALITY", arguments.splicedPaths[0], "The run to keep")->required();
    command.add_option("KERNELS", arguments.splicedPaths[1], "A run of the same shape, formats and context")
        ->required();
    command.add_option("OUT", arguments.outputs.runPath, "The recording")->required();
    command.callback(
        [&] { runSplice(arguments.splicedPaths[0], arguments.splicedPaths[1], arguments.outputs.runPath); });
}

void addRoundtrip(CLI::App& app, RoundtripRequest& request) {
    CLI::App& command = *app.add_subcommand("roundtrip", "Store tensors in a cache and write what it reads back");
    command.add_option("--format", request.format, "The cache format")->type_name("F")->required();
    command.add_option("IN", request.inPath, "Safetensors with k and v, each [tokens, heads, dim]")->required();
    command.add_option("OUT", request.outPath, "Safetensors with the same in f32")->required();
    addDeviceOptions(command, request.device);
    command.callback([&] {
        if (!roundtrip(request)) writeToStderr("Note: " + request.format + " changed none of these values.");
    });
}

void addTokenize(CLI::App& app, CompareRequest& request) {
    CLI::App& command = *app.add_subcommand("tokenize", "Print a text's token ids as a JSON array");
    addModelOption(command, request.model)->capture_default_str();
    command.add_option("--text", request.textPath, "A text, JSONL of texts or chats, or a folder")
        ->type_name("FILE")
        ->required();
    command.callback([&] { runTokenize(request.model, request.textPath); });
}

void requireKnownCommand(const CLI::App& app, const std::string& typed) {
    std::vector<std::string> names;
    for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
    if (typed.starts_with('-') || std::ranges::count(names, typed) > 0) return;
    throw InputError("There is no command '{}'. Did you mean '{}'? --help lists them all.", typed,
                     nearestName(typed, names));
}

ExitStatus run(int argc, char** argv) {
    CLI::App app("Runs a language model through quantized KV caches side by side.", "kvscope-cli");
    app.set_version_flag("--version", versionText, "Print the version and the back ends found");
    app.require_subcommand(1);
    Arguments arguments;
    addCompare(app, arguments);
    addResume(app, arguments.status);
    addReport(app, arguments.status);
    addAdd(app, arguments.status);
    addMerge(app, arguments.status);
    addInspect(app, arguments.status);
    addGenerate(app, arguments.status);
    addBench(app, arguments.status);
    addRoundtrip(app, arguments.roundtrip);
    addTokenize(app, arguments.compare);
    addTune(app, arguments.status);
    addCalibrate(app);
    addAudit(app);
    addFormats(app);
    addCapacity(app);
    addSplice(app, arguments);
    app.add_subcommand("worker", "Serve the window on stdin and stdout")->callback([&] {
        arguments.status = runWorker();
    });
    refuseEmptyValues(app);
    if (argc == 1) throw InputError("{}", app.help());
    requireKnownCommand(app, argv[1]);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? ExitDone : ExitBadInput;
    }
    return arguments.status;
}

}  // namespace
}  // namespace kvscope

int main(int argc, char** argv) {
    using namespace kvscope;
    // A quota on the size of files then fails the write, as a full disk does, and does not end the run.
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    ExitStatus status = ExitDone;
    const RunEnd end = outcomeOf([&] { status = run(argc, argv); });
    if (end.outcome == Outcome::Finished) return status;
    writeToStderr(causeOf(end));
    return exitStatusOf(end.outcome);
}
