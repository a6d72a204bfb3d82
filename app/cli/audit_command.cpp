#include "app/cli/audit_command.h"

#include <nlohmann/json.hpp>

#include <format>
#include <ranges>

#include "app/cli/terminal.h"
#include "app/options/compare_options.h"
#include "engine/checkpoint/scale_audit.h"
#include "engine/hub/model_source.h"
#include "engine/report/report_parts.h"
#include "engine/report/terminal_text.h"
#include "engine/support/files.h"

namespace kvscope {
namespace {

struct AuditArguments {
    std::string model;
    std::string jsonPath;
};

std::string scaleCell(const std::vector<float>& values) {
    if (values.empty()) return "-";
    if (values.size() == 1) return std::format("{:.4g}", values.front());
    const auto [least, most] = std::ranges::minmax(values);
    return std::format("{:.4g} to {:.4g} ({} values)", least, most, values.size());
}

std::string auditText(const ScaleAudit& audit) {
    std::vector<TableRow> rows{{"Layer", "Tensor of K", "Scale", "Tensor of V", "Scale"}};
    for (const auto& [layer, sides] : audit.layers) {
        rows.push_back({std::to_string(layer)});
        for (const CarriedScale& scale : sides)
            rows.back().append_range(TableRow{scale.name.empty() ? "none" : scale.name, scaleCell(scale.values)});
    }
    std::string text =
        audit.carriesScales()
            ? table("><><>", rows)
            : paragraph("No layer carries a KV scale under a known name, so an fp8 cache runs at scale 1.");
    for (const ScaleFinding& finding : audit.findings)
        text += '\n' + paragraph(std::format("Finding: {} {}", finding.text, finding.fix));
    return text + '\n' +
           paragraph(std::format("Findings: {}. To see how the scales fit a text, run compare with --format vllm:fp8.",
                                 audit.findings.size()));
}

std::string auditJson(const ScaleAudit& audit) {
    constexpr std::array kindNames{"unusable_scale", "unmatched_scale", "missing_scale", "misnamed_scale"};
    Json report{{"schema", schemaVersion}, {"findings", Json::array()}, {"layers", Json::array()}};
    for (const ScaleFinding& finding : audit.findings) {
        report["findings"].push_back({{"kind", kindNames.at(static_cast<size_t>(finding.kind))},
                                      {"side", orNull(finding.side.transform(sideKey))},
                                      {"layer", orNull(finding.layer)},
                                      {"head", orNull(finding.head)},
                                      {"channel", nullptr},
                                      {"text", finding.text},
                                      {"fix", finding.fix}});
    }
    for (const auto& [layer, sides] : audit.layers) {
        Json& entry = report["layers"].emplace_back(Json{{"layer", layer}});
        for (const Side side : {Keys, Values}) {
            const auto& [name, values] = sides[side];
            entry[sideKey(side)] = name.empty() ? Json() : Json{{"tensor", name}, {"values", values}};
        }
    }
    return documentOf(report);
}

void runAudit(const AuditArguments& arguments) {
    requireOutputs({arguments.jsonPath}, {arguments.model});
    const ScaleAudit audit = auditScales(withProgress([&](Job& job) {
        ModelSource source(arguments.model, job.downloadProgress());
        source.fetch(ModelPart::Config);
        return source.fetch(ModelPart::Weights);
    }));
    deliver(auditText(audit), {jsonOutput(arguments.jsonPath, [&] { return auditJson(audit); })});
}

}  // namespace

void addAudit(CLI::App& app) {
    const auto arguments = std::make_shared<AuditArguments>();
    CLI::App& command = *app.add_subcommand("audit", "List a checkpoint's KV scales, and those missing or unusable");
    addModelOption(command, arguments->model)->required();
    addJsonOption(command, arguments->jsonPath);
    command.callback([arguments] { runAudit(*arguments); });
}

}  // namespace kvscope
