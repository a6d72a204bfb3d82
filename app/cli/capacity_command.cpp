#include "app/cli/capacity_command.h"

#include <nlohmann/json.hpp>

#include <format>

#include "app/cli/terminal.h"
#include "app/cli/typed_sizes.h"
#include "app/options/compare_options.h"
#include "engine/jobs/capacity.h"
#include "engine/records/lane_wording.h"
#include "engine/records/valid_utf8.h"
#include "engine/report/report_parts.h"
#include "engine/report/terminal_text.h"
#include "engine/support/files.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

std::string size(auto bytes) {
    return formatBytes(static_cast<double>(bytes));
}

bool anyWindows(const Capacity& gpu) {
    return std::ranges::any_of(gpu.formats, &FormatCapacity::windowBytes);
}

bool anyStates(const Capacity& gpu) {
    return std::ranges::any_of(gpu.layers, &LayerDescription::isRecurrent);
}

std::string notesOn(const CapacityRequest& request, const Capacity& gpu) {
    std::string notes = std::format(
        "Sequences have {} tokens each. An engine's activations and buffers come out of the same budget, so it fits "
        "somewhat less.",
        countText(request.ctx));
    if (gpu.kvHeadCopies > 1) notes += std::format(" Each KV head is held by {} GPUs.", gpu.kvHeadCopies);
    if (anyWindows(gpu)) {
        notes +=
            " Windows are the layers that free the tokens behind their sliding window; pages are those of the other "
            "layers. --full-windows keeps all.";
    }
    if (anyStates(gpu)) notes += " States are those of the recurrent layers, in f32 whatever the format.";
    if (const auto readers = std::ranges::count_if(gpu.layers, [](const auto& layer) { return layer.kvSource >= 0; }))
        notes += std::format(" {} of the {} layers read an earlier one's cache and hold nothing.", readers,
                             gpu.layers.size());
    for (const FormatCapacity& format : gpu.formats) {
        if (residualTokens(format.plan.shape, request.ctx) < request.ctx) continue;
        notes += std::format(" {} needs room for whole sequences unquantized, besides their codes.", format.name);
    }
    return paragraph(notes);
}

std::string textOf(const CapacityRequest& request, const Capacity& gpu) {
    std::vector<TableRow> rows{
        {"Format", "Tokens", "Sequences", "Pages", "Page", "Codes", "Scales", "Padding", "Residual"}};
    for (const auto& [name, plan, sequences, use, windowBytes, sequenceBytes] : gpu.formats) {
        rows.push_back({name, countText(use.tokens), countText(sequences), countText(plan.codePages),
                        size(pageBytesOf(plan.shape.codeLayouts())), size(use.codeBytes), size(use.scaleBytes),
                        size(use.paddingBytes), size(use.residualBytes)});
        if (anyWindows(gpu)) rows.back().push_back(size(windowBytes));
        if (anyStates(gpu)) rows.back().push_back(size(use.stateBytes));
    }
    if (anyWindows(gpu)) rows.front().emplace_back("Windows");
    if (anyStates(gpu)) rows.front().emplace_back("States");
    const std::string alignments = '<' + std::string(rows.front().size() - 1, '>');
    const std::string budget =
        std::format("{}: {:g}% of {}, less {} of weights, leaves {} for the cache.",
                    request.ranks == 1 ? "One GPU" : std::format("Each of {} GPUs", request.ranks),
                    100 * request.utilization, size(request.memoryBytes), size(gpu.weightBytes), size(gpu.budgetBytes));
    return paragraph(budget) + "\n" + table(alignments, std::move(rows)) + "\n" + notesOn(request, gpu);
}

std::string jsonOf(const CapacityRequest& request, const Capacity& gpu) {
    nlohmann::ordered_json report{{"schema", schemaVersion},
                                  {"memory_bytes", request.memoryBytes},
                                  {"utilization", request.utilization},
                                  {"weight_bytes", gpu.weightBytes},
                                  {"budget_bytes", gpu.budgetBytes},
                                  {"tp", request.ranks},
                                  {"ctx", request.ctx}};
    for (const auto& [name, plan, sequences, use, windowBytes, sequenceBytes] : gpu.formats) {
        report["formats"].push_back({{"name", validUtf8(name)},
                                     {"tokens", use.tokens},
                                     {"sequences", sequences},
                                     {"pages", plan.codePages},
                                     {"page_tokens", plan.shape.paging.pageTokens},
                                     {"page_bytes", pageBytesOf(plan.shape.codeLayouts())},
                                     {"code_bytes", use.codeBytes},
                                     {"scale_bytes", use.scaleBytes},
                                     {"padding_bytes", use.paddingBytes},
                                     {"residual_bytes", use.residualBytes},
                                     {"window_bytes", windowBytes},
                                     {"state_bytes", use.stateBytes},
                                     {"sequence_bytes", sequenceBytes},
                                     {"total_bytes", plan.bytes() + windowBytes}});
    }
    return report.dump(2) + "\n";
}

void addModelOrShape(CLI::App& command, CapacityRequest& request) {
    auto* model = addModelOption(command, request.model)->capture_default_str();
    auto* heads =
        command.add_option("--heads", request.heads, "Query heads, KV heads and head size, in place of a model's");
    heads->type_name("Q,KV,DIM")->delimiter(',')->transform(wholeNumber(1, mostHeads))->excludes(model);
    auto* layers = command.add_option("--layers", request.layers, "The number of such layers");
    layers->transform(wholeNumber(1, mostLayers))->needs(heads);
    heads->needs(layers);
}

void addBudget(CLI::App& command, CapacityRequest& request) {
    const auto add = [&](const std::string& name, auto& value, auto read, const std::string& help) {
        return command.add_option_function<std::string>(
            name, [name, &value, read](const std::string& typed) { value = read(name, typed); }, help);
    };
    add("--memory", request.memoryBytes, readBytes, "One GPU's memory, as in 80GB")->type_name("SIZE")->required();
    add("--utilization", request.utilization, readShare, "The share of it to use (default: 0.9)")->type_name("SHARE");
    add("--weights", request.weightBytes, readBytes, "The weights over all GPUs (default: from the config)")
        ->type_name("SIZE");
}

}  // namespace

void addCapacity(CLI::App& app) {
    const auto request = std::make_shared<CapacityRequest>();
    const auto jsonPath = std::make_shared<std::string>();
    CLI::App& command =
        *app.add_subcommand("capacity", "Count the tokens and sequences that fit a GPU with each format");
    const auto addCount = [&](const std::string& name, int& count, int most, const std::string& help) {
        command.add_option(name, count, help)->transform(wholeNumber(1, most))->capture_default_str();
    };
    addModelOrShape(command, *request);
    addBudget(command, *request);
    addCount("--tp", request->ranks, mostHeads, "GPUs that share the model by tensor parallelism");
    addCount("--ctx", request->ctx, largestCtx, "Tokens in a sequence");
    command.add_flag("--full-windows", request->fullWindows, "Layers with a sliding window keep all their tokens");
    addFormatOption(command, request->formats);
    addCount("--page-size", request->pageTokens, largestPageTokens, "Tokens in a page, unless the format sets that");
    addJsonOption(command, *jsonPath);
    command.callback([request, jsonPath] {
        requireOutputs({*jsonPath}, inputsOf(request->model, request->formats));
        const Capacity gpu = withProgress([&](Job& job) { return capacity(*request, job); });
        deliver(textOf(*request, gpu), {jsonOutput(*jsonPath, [&] { return jsonOf(*request, gpu); })});
    });
}

}  // namespace kvscope
