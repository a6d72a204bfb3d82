#include "app/cli/resume_command.h"

#include "app/cli/commands.h"
#include "app/options/compare_options.h"
#include "engine/jobs/follow_ups.h"
#include "engine/records/run_file.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

// What is empty or 0 stays as the run has it.
struct ResumeArguments {
    std::string runPath;
    std::string model;
    std::string textPath;
    std::string tokensPath;
    DeviceRequest device{.device = {}, .compute = {}};
    VerdictOptions verdict;
    CompareOutputs outputs;
};

ExitStatus runResume(const ResumeArguments& arguments) {
    CompareOutputs outputs = arguments.outputs;
    if (outputs.runPath.empty() && isStream(arguments.runPath))
        throw InputError("{} is no file that could grow. Name one with --out.", arguments.runPath);
    if (outputs.runPath.empty()) outputs.runPath = arguments.runPath;
    requireOutputs({outputs.jsonPath}, {arguments.runPath});

    Resumption resumption(openRun(arguments.runPath));
    CompareRequest request = resumption.request();
    if (!arguments.model.empty()) request.model = arguments.model;
    if (!arguments.textPath.empty() || !arguments.tokensPath.empty())
        std::tie(request.textPath, request.tokensPath) = std::tie(arguments.textPath, arguments.tokensPath);
    if (!arguments.device.device.empty()) request.device.device = arguments.device.device;
    if (arguments.device.threads > 0) request.device.threads = arguments.device.threads;
    return runAndReport(request, inputsOf(repeatable({request, {}})), arguments.verdict, outputs,
                        std::move(resumption));
}

}  // namespace

void addResume(CLI::App& app, ExitStatus& status) {
    const auto arguments = std::make_shared<ResumeArguments>();
    CLI::App& command = *app.add_subcommand("resume", "Go on with a comparison that was interrupted");
    command.add_option("RUN", arguments->runPath, "A partial run")->required();
    command.add_option("--model", arguments->model, "Where the run's model is, if it has moved")->type_name("M");
    auto* text = command.add_option("--text", arguments->textPath, "Likewise its text")->type_name("FILE");
    command.add_option("--tokens", arguments->tokensPath, "Likewise its token ids")->type_name("FILE")->excludes(text);
    addPlaceOptions(command, arguments->device);
    addVerdictOptions(command, arguments->verdict);
    command.add_option("--out", arguments->outputs.runPath, "Save the run here (default: in its own place)")
        ->type_name("RUN.kvs");
    addJsonOption(command, arguments->outputs.jsonPath);
    command.callback([arguments, &status] { status = runResume(*arguments); });
}

}  // namespace kvscope
