#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/terminal.h"
#include "engine/support/files.h"

namespace kvscope {
namespace {

// A model can write anything, also the codes that steer a terminal.
std::string indentedAndPlain(std::string_view text) {
    std::string shown = "  ";
    for (const char byte : text) {
        if (byte == '\n') {
            shown += "\n  ";
        } else if (byte != '\t' && std::iscntrl(static_cast<unsigned char>(byte)) != 0) {
            shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
        } else {
            shown += byte;
        }
    }
    return shown;
}

std::string textOf(const Generations& generations) {
    std::string text;
    for (const std::string& note : generations.notes) text += note + "\n\n";
    for (const Generation& lane : generations.lanes) {
        const bool isReference = &lane == generations.lanes.data();
        std::string remark = isReference ? "the reference" : "the same as the reference";
        if (lane.firstDifference) remark = fmt::format("differs from token {} on", *lane.firstDifference + 1);
        if (lane.failed) remark = fmt::format("failed at token {}: its logits were not finite", lane.tokens.size() + 1);
        text +=
            fmt::format("{}{} ({})\n{}\n", isReference ? "" : "\n", lane.format, remark, indentedAndPlain(lane.text));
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
