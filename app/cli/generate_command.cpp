#include "app/cli/generate_command.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "app/cli/terminal.h"
#include "app/cli/typed_sizes.h"
#include "app/options/compare_options.h"
#include "engine/jobs/generate.h"
#include "engine/records/valid_utf8.h"
#include "engine/report/report_parts.h"
#include "engine/report/terminal_text.h"
#include "engine/support/files.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr int mostBeams = 64;
constexpr int largestBatch = 1024;

// By Ending.
constexpr std::array endingNames{"not_run", "end_token", "max_tokens", "not_finite", "pool_full", "stopped"};

std::string likenessOf(const Reply& reply, const Reply& reference) {
    if (&reply == &reference) return "the reference";
    if (reply.firstDifference) return std::format("differs from token {} on", *reply.firstDifference + 1);
    if (reply.tokens.empty() || reference.tokens.empty()) return "not compared";
    return reply.tokens == reference.tokens ? "the same as the reference" : "the same as far as both go";
}

std::string remarksOn(const Reply& reply, const Reply& reference) {
    if (reply.ending == Ending::NotRun) return "not run";
    std::string remarks = likenessOf(reply, reference);
    if (reply.reusedTokens > 0)
        remarks += std::format("; reused {} of {} tokens", reply.reusedTokens, reply.promptTokens);
    if (reply.codedTokens == 0 && reply.isWhole()) remarks += "; nothing was quantized";
    const size_t next = reply.tokens.size() + 1;
    if (reply.ending == Ending::NotFinite) remarks += std::format("; failed at token {}: logits not finite", next);
    if (reply.ending == Ending::PoolFull) remarks += std::format("; refused at token {}: the pool is full", next);
    if (reply.ending == Ending::Stopped) remarks += std::format("; stopped at token {}", next);
    return remarks;
}

std::string placeOf(const Reply& reply) {
    return std::format("Prompt {}{}", reply.prompt + 1, reply.turn > 0 ? std::format(", turn {}", reply.turn) : "");
}

std::string cacheTable(const Generations& generations) {
    const bool showsPrefixes = generations.lanes.front().replies.size() > 1;
    const auto size = [](size_t bytes) { return formatBytes(static_cast<double>(bytes)); };
    std::vector<TableRow> rows{{"Format", "Pool", "Peak use", "Prefix hits", "Tokens reused", "Kept", "Evictions"}};
    for (const auto& [format, replies, prefixes, poolBytes, peakBytes] : generations.lanes) {
        rows.push_back({format, size(poolBytes), size(peakBytes),
                        std::format("{} of {}", prefixes.hits, prefixes.lookups),
                        std::format("{} of {}", prefixes.reusedTokens, prefixes.askedTokens), size(prefixes.bytes),
                        std::to_string(prefixes.evictions)});
    }
    const std::string_view alignments = showsPrefixes ? "<>>>>>>" : "<>>";
    for (TableRow& row : rows) row.resize(alignments.size());
    return tableOfNames(0, alignments, std::move(rows));
}

std::string textOf(const Generations& generations) {
    std::string text;
    for (const std::string& note : generations.notes) text += note + "\n\n";
    const std::vector<Reply>& references = generations.lanes.front().replies;
    for (size_t index = 0; index < references.size(); ++index) {
        if (references.size() > 1) text += std::format("== {} ==\n\n", placeOf(references[index]));
        for (const Generation& lane : generations.lanes) {
            const Reply& reply = lane.replies[index];
            text += std::format("{} ({})\n{}\n", printable(lane.format), remarksOn(reply, references[index]),
                                reply.text.empty() ? "" : printableLines(reply.text, "  "));
        }
    }
    return text + cacheTable(generations);
}

nlohmann::ordered_json jsonOf(const Reply& reply) {
    nlohmann::ordered_json entry{{"prompt", reply.prompt},
                                 {"turn", reply.turn},
                                 {"tokens", reply.tokens},
                                 {"text", reply.text},
                                 {"first_difference", nullptr},
                                 {"ending", endingNames.at(static_cast<size_t>(reply.ending))},
                                 {"failed", reply.ending == Ending::NotFinite},
                                 {"prompt_tokens", reply.promptTokens},
                                 {"reused_tokens", reply.reusedTokens},
                                 {"coded_tokens", reply.codedTokens}};
    if (reply.firstDifference) entry["first_difference"] = *reply.firstDifference;
    return entry;
}

std::string jsonOf(const Generations& generations, bool isPartial) {
    nlohmann::ordered_json report{{"schema", schemaVersion}, {"partial", isPartial}, {"notes", generations.notes}};
    report["decode_seconds"] = generations.decodeSeconds;
    for (const auto& [format, replies, prefixes, poolBytes, peakBytes] : generations.lanes) {
        nlohmann::ordered_json entry{{"name", validUtf8(format)}, {"pool_bytes", poolBytes}, {"peak_bytes", peakBytes}};
        entry["prefix_cache"] = {{"lookups", prefixes.lookups},           {"hits", prefixes.hits},
                                 {"prompt_tokens", prefixes.askedTokens}, {"reused_tokens", prefixes.reusedTokens},
                                 {"entries", prefixes.entries},           {"bytes", prefixes.bytes},
                                 {"evictions", prefixes.evictions}};
        for (const Reply& reply : replies) entry["replies"].push_back(jsonOf(reply));
        if (replies.size() == 1) entry.update(jsonOf(replies.front()));
        report["formats"].push_back(std::move(entry));
    }
    return report.dump() + "\n";
}

// Each format's first, and the way out.
std::string refusalsOf(const Generations& generations) {
    std::string text;
    for (const Generation& lane : generations.lanes) {
        const auto refused = std::ranges::find(lane.replies, Ending::PoolFull, &Reply::ending);
        if (refused == lane.replies.end()) continue;
        text += std::format("{}, {}: {}\n", lane.format, lowerCase(placeOf(*refused)), refused->refusal);
    }
    return text.empty() ? text : text + "Use a larger --pool, or a smaller --batch, --beams or --max-tokens.";
}

ExitStatus runGenerate(const GenerateRequest& request, const std::string& jsonPath) {
    std::vector<std::string> formats = request.formats;
    formats.push_back(request.reference);
    requireOutputs({jsonPath}, inputsOf(request.model, formats));
    const Generations generations = withProgress([&](Job& job) { return generate(request, job); });
    const std::string refusals = refusalsOf(generations);
    const bool isPartial = generations.stopped || !refusals.empty();
    deliver(textOf(generations), {jsonOutput(jsonPath, [&] { return jsonOf(generations, isPartial); })});
    if (!refusals.empty()) writeToStderr(refusals);
    if (generations.stopped) writeToStderr(Stopped().what());
    return isPartial ? ExitFailed : ExitDone;
}

}  // namespace

void addGenerate(CLI::App& app, ExitStatus& status) {
    const auto request = std::make_shared<GenerateRequest>();
    const auto jsonPath = std::make_shared<std::string>();
    CLI::App& command = *app.add_subcommand("generate", "Continue prompts or a conversation with each cache format");
    const auto addTexts = [&](const std::string& name, std::vector<std::string>& texts, const std::string& help) {
        return command.add_option(name, texts, help)->allow_extra_args(false);
    };
    const auto addCount = [&](const std::string& name, int& count, int most, const std::string& help) {
        return command.add_option(name, count, help)->transform(wholeNumber(1, most))->capture_default_str();
    };
    const auto addSize = [&](const std::string& name, std::optional<int64_t>& bytes, const std::string& help) {
        const auto read = [name, &bytes](const std::string& typed) { bytes = readBytes(name, typed); };
        command.add_option_function<std::string>(name, read, help)->type_name("SIZE");
    };
    addModelOption(command, request->model)->capture_default_str();
    addTexts("--prompt", request->prompts, "A text to continue, with no chat format; repeat for more")->required();
    addTexts("--turn", request->turns, "A text to add after each reply, and continue again; repeat for more");
    addFormatOption(command, request->formats);
    addReferenceOption(command, request->reference);
    addCount("--max-tokens", request->maxTokens, largestCtx, "Tokens in a reply at most");
    addCount("--beams", request->beams, mostBeams, "Beams to search with; 1 is greedy");
    auto* batch = addCount("--batch", request->batch, largestBatch, "Prompts that decode together");
    command.add_flag("--reset", request->resets, "Run each prompt alone, on an empty cache with fresh scales")
        ->excludes(batch);
    addSize("--prefix-cache", request->prefixBytes, "Each format's budget for prefixes; 0 is off (default: no limit)");
    addSize("--pool", request->poolBytes, "The most memory for each format's cache (default: what the run needs)");
    addDeviceOptions(command, request->device);
    addJsonOption(command, *jsonPath);
    command.callback([request, jsonPath, &status] { status = runGenerate(*request, *jsonPath); });
}

}  // namespace kvscope
