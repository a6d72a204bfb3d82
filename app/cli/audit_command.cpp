#include "app/cli/audit_command.h"

#include <algorithm>
#include <format>

#include "app/cli/answers.h"
#include "app/cli/text_options.h"
#include "app/options/command_line.h"
#include "engine/format/engines.h"
#include "engine/report/audit_report.h"
#include "engine/support/files.h"

namespace kvscope {
namespace {

struct AuditArguments {
    AuditRequest audit;
    std::string jsonPath;
};

void runAudit(const AuditArguments& arguments) {
    requireOutputs({arguments.jsonPath}, inputsOf(arguments.audit.request));
    const auto found = answerTo<ScaleAudit>(arguments.audit);
    deliver(auditText(found), {jsonOutput(arguments.jsonPath, [&] { return auditJson(found); })});
}

void runCalibrate(const CalibrateRequest& request) {
    const auto written = answerTo<ScaleAudit>(request);
    const std::string format = "vllm:fp8";
    deliver(calibrationText(written) + scalesFolderText(request.folder, deploymentOf(format).value().flags, format),
            {});
}

}  // namespace

void addAudit(CLI::App& app) {
    const auto arguments = std::make_shared<AuditArguments>();
    CLI::App& command = *app.add_subcommand(
        "audit", "List a checkpoint's KV scales, those missing or unusable, and how they fit a text");
    addTextOptions(command, arguments->audit.request, "Windows to measure (default: 2048 tokens)");
    command.get_option("--model")->required()->default_str("");
    command.get_option("--text")->description("Also measure how the scales fit this text");
    addJsonOption(command, arguments->jsonPath);
    command.callback([arguments, &command] {
        const auto isGiven = [&](const char* option) { return command.count(option) > 0; };
        arguments->audit.withText =
            std::ranges::any_of(std::array{"--text", "--tokens", "--windows", "--ctx"}, isGiven);
        runAudit(*arguments);
    });
}

void addCalibrate(CLI::App& app) {
    const auto request = std::make_shared<CalibrateRequest>();
    CLI::App& command = *app.add_subcommand("calibrate", "Write fp8 KV scales that fit a text, as a model for vLLM");
    addTextOptions(command, request->request, "Windows to measure (default: up to 16384 tokens)");
    command.add_option("--out", request->folder, "A new folder: the scales, and links to the weights")
        ->type_name("FOLDER")
        ->required();
    command.callback([request] { runCalibrate(*request); });
}

std::string scalesFolderText(const std::string& folder, const std::string& flags, const std::string& format) {
    const std::string model = printable(pathArgument(folder));
    return std::format(
        "\nTo serve the model with its calibrated scales, and to measure it:\n    vllm serve {0} {1}\n"
        "    kvscope-cli compare --model {0} --format {2}\n",
        model, flags, shellQuoted(format));
}

}  // namespace kvscope
