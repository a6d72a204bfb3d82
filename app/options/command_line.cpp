#include "app/options/command_line.h"

#include <algorithm>
#include <cctype>
#include <format>

namespace kvscope {
namespace {

// "~/" must reach the shell unquoted.
std::string pathWord(std::string_view value) {
    return value.starts_with("~/") ? "~/" + shellQuoted(value.substr(2)) : shellQuoted(value);
}

struct CommandWords {
    std::string text;

    // A value that starts with a dash must not pass for an option.
    void add(std::string_view option, std::string_view value) {
        text += std::format(" --{}{}{}", option, value.starts_with('-') ? '=' : ' ', pathWord(value));
    }

    void addUnlessUsual(std::string_view option, const auto& value, const auto& usual) {
        if (value != usual) add(option, std::format("{}", value));
    }

    void addDevice(const DeviceRequest& device) {
        const DeviceRequest usual;
        addUnlessUsual("device", device.device, usual.device);
        addUnlessUsual("compute", device.compute, usual.compute);
        addUnlessUsual("threads", device.threads, usual.threads);
        addUnlessUsual("page-size", device.pageTokens, usual.pageTokens);
    }
};

}  // namespace

std::string shellQuoted(std::string_view word) {
    const auto isPlain = [](unsigned char letter) {
        return (letter < 0x80 && std::isalnum(letter) != 0) ||
               std::string_view("_-+=@:,./").contains(static_cast<char>(letter));
    };
    // zsh expands a leading "=".
    if (!word.empty() && !word.starts_with('=') && std::ranges::all_of(word, isPlain)) return std::string(word);
    std::string quoted = "'";
    for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    return quoted + "'";
}

std::string pathArgument(const std::string& path) {
    return pathWord(path.starts_with('-') ? "./" + path : path);
}

std::string commandLineOf(const CompareRequest& request) {
    const CompareRequest usual;
    CommandWords line{"kvscope-cli compare"};
    line.add("model", request.model);
    line.addUnlessUsual("text", request.textPath, usual.textPath);
    line.addUnlessUsual("tokens", request.tokensPath, usual.tokensPath);
    for (const std::string& format : request.formats) line.add("format", format);
    line.addUnlessUsual("reference", request.reference, usual.reference);
    line.addUnlessUsual("ctx", request.ctx, usual.ctx);
    line.addUnlessUsual("windows", request.windows, usual.windows);
    line.addUnlessUsual("chunk", request.chunk, usual.chunk);
    line.addDevice(request.device);
    return line.text;
}

std::string commandLineOf(const InspectRequest& request) {
    const DumpSource& dump = request.dump;
    CommandWords line{"kvscope-cli inspect"};
    for (const std::string& path : dump.paths) line.text += ' ' + pathArgument(path);
    for (const std::string& path : dump.dequantizedPaths) line.add("dequantized", path);
    line.addUnlessUsual("stored-as", dump.storedAs, "");
    for (const std::string& format : request.formats) line.add("format", format);
    line.addUnlessUsual("layout", dump.layout, "");
    line.addUnlessUsual("cache-layout", dump.cacheLayout, "");
    line.addUnlessUsual("head-dim", dump.headDim, 0);
    line.addUnlessUsual("layers", dump.layers, "");
    line.addDevice({request.device.device, {}, request.device.threads, request.device.pageTokens});
    return line.text;
}

}  // namespace kvscope
