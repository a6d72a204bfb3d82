#include "app/options/compare_options.h"

#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <format>
#include <limits>

#include "engine/format/format.h"
#include "engine/support/folder_files.h"
#include "engine/support/wording.h"

namespace kvscope {

CLI::Validator wholeNumber(int least, int most) {
    const auto check = [=](std::string& typed) {
        int value = 0;
        const char* const last = typed.data() + typed.size();
        const auto [end, error] = std::from_chars(typed.data(), last, value);
        if (error != std::errc{} || end != last || value < least || value > most) {
            return std::format("'{}' is not a whole number from {} to {}.", typed, least, most);
        }
        typed = std::to_string(value);  // CLI11 would read a leading zero as octal
        return std::string();
    };
    return {check, ""};
}

void refuseEmptyValues(CLI::App& app) {
    const auto check = [](const std::string& typed) {
        return std::string(typed.empty() ? "the value is empty. Give one, or leave the option out." : "");
    };
    const auto takesValues = [](CLI::Option* option) { return option->get_items_expected_min() > 0; };
    for (CLI::Option* option : app.get_options(takesValues)) option->check(check);
    for (CLI::App* command : app.get_subcommands({})) refuseEmptyValues(*command);
}

std::vector<std::filesystem::path> inputsOf(const std::string& model, const std::vector<std::string>& formats) {
    std::vector<std::filesystem::path> inputs{model};
    std::ranges::copy_if(formats, std::back_inserter(inputs), isPlanFile);
    return inputs;
}

std::vector<std::filesystem::path> inputsOf(const CompareRequest& request) {
    std::vector<std::string> lanes = request.formats;
    lanes.push_back(request.reference);
    std::vector<std::filesystem::path> inputs = inputsOf(request.model, lanes);
    inputs.append_range(fileOrFilesUnder(request.textPath));
    inputs.emplace_back(request.tokensPath);
    return inputs;
}

std::vector<std::filesystem::path> inputsOf(const InspectRequest& request) {
    std::vector<std::string> formats = request.formats;
    formats.push_back(request.dump.storedAs);
    std::vector<std::filesystem::path> inputs = inputsOf({}, formats);
    for (const auto* paths : {&request.dump.paths, &request.dump.dequantizedPaths}) {
        for (const std::string& path : *paths)
            std::ranges::copy_if(fileOrFilesUnder(path), std::back_inserter(inputs),
                                 [&](const auto& file) { return file == path || isDumpFile(file); });
    }
    return inputs;
}

CLI::Option* addModelOption(CLI::App& command, std::string& model) {
    return command.add_option("--model", model, "A checkpoint's folder, a GGUF file, or a name on Hugging Face")
        ->type_name("M");
}

CLI::Option* addFormatOption(CLI::App& command, std::vector<std::string>& formats) {
    const std::string help = std::format("A cache format, such as q8_0 or k=q8_0,v=q4_0; repeat for more (default: {})",
                                         joined(formats, " "));
    return command.add_option("--format", formats, help)->type_name("F")->allow_extra_args(false);
}

void addWeightsOption(CLI::App& command, std::vector<std::string>& schemes) {
    command
        .add_option("--weights", schemes,
                    "Also run each format with quantized weights: w8a16, w4a16, w8a8, w4a8 or fp8, or as in "
                    "attention=w8a8,mlp=w4a8")
        ->type_name("W")
        ->allow_extra_args(false);
}

void addReferenceOption(CLI::App& command, std::string& reference) {
    command.add_option("--reference", reference, "The format that the others are measured against")
        ->type_name("F")
        ->capture_default_str();
}

void addPlaceOptions(CLI::App& command, DeviceRequest& request) {
    command.add_option("--device", request.device, "Where to run (default: auto, a GPU if there is one)")
        ->transform(CLI::IsMember({"auto", "cpu", "cuda"}, CLI::ignore_case));
    command.add_option("--threads", request.threads, "CPU threads (default: all cores)")
        ->transform(wholeNumber(1, mostThreads));
}

void addDeviceOptions(CLI::App& command, DeviceRequest& request) {
    addPlaceOptions(command, request);
    command.add_option("--compute", request.compute, "Type of the activations (default: bf16 where the device has it)")
        ->transform(CLI::IsMember({"bf16", "f32"}, CLI::ignore_case));
    command.add_option("--page-size", request.pageTokens, "Tokens in a page of the cache")
        ->transform(wholeNumber(1, largestPageTokens))
        ->capture_default_str();
}

CLI::Option* addJsonOption(CLI::App& command, std::string& path) {
    return command.add_option("--json", path, "Also write the results as JSON")->type_name("OUT.json");
}

void addTraceOption(CLI::App& command, std::string& path) {
    command.add_option("--trace", path, "Also write the kernels' timeline as a Chrome trace")->type_name("OUT.json");
}

void addCompareOptions(CLI::App& command, CompareRequest& request) {
    constexpr int anyCount = std::numeric_limits<int>::max();
    addModelOption(command, request.model)->capture_default_str();
    auto* text =
        command.add_option("--text", request.textPath,
                           "A text, JSONL of texts or chats, or a folder of those (default: the built-in text)");
    text->type_name("FILE");
    command.add_option("--tokens", request.tokensPath, "A JSON array of token ids, used as given")
        ->type_name("FILE")
        ->excludes(text);
    addFormatOption(command, request.formats);
    addReferenceOption(command, request.reference);
    command.add_option("--ctx", request.ctx, std::format("Tokens in a window (default: {})", defaultCtx))
        ->transform(wholeNumber(smallestCtx, anyCount / 2));
    command
        .add_option(
            "--windows", request.windows,
            std::format("Windows to score (default: all; of the built-in text, up to {} tokens)", defaultTextTokens))
        ->transform(wholeNumber(1, anyCount));
    command.add_option("--chunk", request.chunk, "Tokens a step in a window's second half (default: as many as fit)")
        ->transform(wholeNumber(1, anyCount));
    addDeviceOptions(command, request.device);
}

}  // namespace kvscope
