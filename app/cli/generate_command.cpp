#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/terminal.h"
#include "engine/report/terminal_text.h"
#include "engine/support/files.h"

namespace kvscope {
namespace {

std::string textOf(const Generations& generations) {
    std::string text;
    for (const std::string& note : generations.notes) text += note + "\n\n";
    for (const Generation& lane : generations.lanes) {
        const bool isReference = &lane == generations.lanes.data();
        std::string remark = isReference ? "the reference" : "the same as the reference";
        if (lane.firstDifference) remark = fmt::format("differs from token {} on", *lane.firstDifference + 1);
        if (lane.failed) remark = fmt::format("failed at token {}: its logits were not finite", lane.tokens.size() + 1);
        text +=
            fmt::format("{}{} ({})\n{}", isReference ? "" : "\n", lane.format, remark, printableLines(lane.text, "  "));
    }
    return text;
}

std::string jsonOf(const Generations& generations) {
    nlohmann::ordered_json report{{"schema", 1}, {"notes", generations.notes}};
    for (const Generation& lane : generations.lanes) {
        auto& entry = report["formats"].emplace_back();
        entry = {{"name", lane.format},
                 {"tokens", lane.tokens},
                 {"text", lane.text},
                 {"first_difference", nullptr},
                 {"failed", lane.failed}};
        if (lane.firstDifference) entry["first_difference"] = *lane.firstDifference;
    }
    return report.dump() + "\n";
}

}  // namespace

void runGenerate(const GenerateRequest& request, const std::string& jsonPath) {
    requireOutputs({jsonPath}, {});
    const Generations generations = withProgress([&](Job& job) { return generate(request, job); });
    if (!jsonPath.empty()) writeFile(jsonPath, jsonOf(generations));
    writeToStdout(textOf(generations));
}

}  // namespace kvscope
