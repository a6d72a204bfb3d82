#include "app/options/command_line.h"

#include <algorithm>
#include <cctype>
#include <format>

namespace kvscope {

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

std::string commandLineOf(const CompareRequest& request) {
    const CompareRequest usual;
    std::string line = "kvscope-cli compare";
    const auto add = [&](std::string_view option, std::string_view value) {
        // A value that starts with a dash must not pass for an option, and "~/" must reach the shell unquoted.
        const bool inHome = value.starts_with("~/");
        line += std::format(" --{}{}{}{}", option, value.starts_with('-') ? '=' : ' ', inHome ? "~/" : "",
                            shellQuoted(value.substr(inHome ? 2 : 0)));
    };
    const auto addUnlessUsual = [&](std::string_view option, const auto& value, const auto& usualValue) {
        if (value != usualValue) add(option, std::format("{}", value));
    };
    add("model", request.model);
    addUnlessUsual("text", request.textPath, usual.textPath);
    addUnlessUsual("tokens", request.tokensPath, usual.tokensPath);
    for (const std::string& format : request.formats) add("format", format);
    addUnlessUsual("reference", request.reference, usual.reference);
    addUnlessUsual("ctx", request.ctx, usual.ctx);
    addUnlessUsual("windows", request.windows, usual.windows);
    addUnlessUsual("chunk", request.chunk, usual.chunk);
    addUnlessUsual("device", request.device.device, usual.device.device);
    addUnlessUsual("compute", request.device.compute, usual.device.compute);
    addUnlessUsual("threads", request.device.threads, usual.device.threads);
    addUnlessUsual("page-size", request.device.pageTokens, usual.device.pageTokens);
    return line;
}

}  // namespace kvscope
