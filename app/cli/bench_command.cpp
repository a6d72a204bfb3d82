#include "app/cli/bench_command.h"

#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <format>

#include "app/cli/terminal.h"
#include "app/options/compare_options.h"
#include "engine/jobs/bench.h"
#include "engine/report/bench_reports.h"
#include "engine/support/files.h"

namespace kvscope {
namespace {

constexpr int mostSequences = 1 << 16;

struct BenchArguments {
    BenchRequest request;
    std::string jsonPath;
    std::string tracePath;
};

ExitStatus runBench(const BenchArguments& arguments) {
    const BenchRequest& request = arguments.request;
    std::vector<std::string> formats = request.formats;
    formats.push_back(request.reference);
    requireOutputs({arguments.jsonPath, arguments.tracePath}, inputsOf(request.model, formats));
    Trace trace;
    const BenchResults results = withProgress([&](Job& job) {
        if (!arguments.tracePath.empty()) job.traceInto(trace);
        return bench(request, job);
    });
    deliver(textReport(results), {jsonOutput(arguments.jsonPath, [&] { return jsonReport(results); }),
                                  traceOutput(arguments.tracePath, trace)});
    if (results.partial()) writeToStderr(results.cutShortBy);
    if (results.failedRows() == 0) return results.partial() ? ExitFailed : ExitDone;
    writeToStderr(
        std::format("{} of {} rows FAILED their check, with an error that is NaN or {} or more. Do not rely on their "
                    "times. A scale "
                    "that makes values overflow does this; anything else is a fault of KVScope.",
                    results.failedRows(), results.rows.size(), benchErrorLimit));
    return ExitFailed;
}

}  // namespace

void addBench(CLI::App& app, ExitStatus& status) {
    const auto arguments = std::make_shared<BenchArguments>();
    BenchRequest& request = arguments->request;
    CLI::App& command = *app.add_subcommand("bench", "Time each format's kernels, or a whole model's decoding");
    const auto addList = [&](const std::string& name, auto& values, const std::string& help) {
        return command.add_option(name, values, help)->delimiter(',')->allow_extra_args(false);
    };
    auto* model = addModelOption(command, request.model)->capture_default_str();
    addList("--heads", request.heads, "Query heads, KV heads and head size, in place of a model's")
        ->type_name("Q,KV,DIM")
        ->transform(wholeNumber(1, mostSequences))
        ->excludes(model);
    addList("--batch", request.batches, "Sequences in a call (default: 1)")
        ->type_name("B,...")
        ->transform(wholeNumber(1, mostSequences));
    addList("--ctx", request.contexts, "Tokens in each sequence (default: 4096)")
        ->type_name("N,...")
        ->transform(wholeNumber(1, largestCtx));
    addFormatOption(command, request.formats);
    addList("--also", request.variants,
            "Also time each format with each of these axes, such as expand,token_major,page=64")
        ->type_name("AXIS,...");
    addList("--kernel", request.kernels, "What to time; model is a whole decoding step (default: decode)")
        ->transform(CLI::IsMember({"decode", "block", "prefill", "store", "gather", "model"}, CLI::ignore_case));
    addReferenceOption(command, request.reference);
    command.get_option("--reference")->description("For --kernel model: the format that gains are measured against");
    command.add_flag("--graphs", request.graphs, "Also time each kernel in a CUDA graph, as a model always is");
    command.add_flag("--ragged", request.ragged, "Give the sequences seeded lengths from ctx/8 to ctx");
    command.add_option("--window", request.window, "Attend over a sliding window of this many tokens")
        ->transform(wholeNumber(1, largestCtx));
    addDeviceOptions(command, request.device);
    addJsonOption(command, arguments->jsonPath);
    addTraceOption(command, arguments->tracePath);
    command.callback([arguments, &status] { status = runBench(*arguments); });
}

}  // namespace kvscope
