#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/records/shard.h"
#include "engine/support/page_limit.h"

namespace kvscope {

constexpr std::string_view defaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct";
constexpr int defaultCtx = 1024;
constexpr int defaultPageTokens = 16;
// Of the built-in text, a run scores this many tokens unless it is told a number of windows.
constexpr int defaultTextTokens = 4096;

constexpr int smallestCtx = 4;
constexpr int largestCtx = 1 << 24;
constexpr int mostFormats = 128;
constexpr int mostThreads = 1024;

inline std::vector<std::string> defaultFormats() {
    return {"fp8_e4m3", "int8_per_token_head", "q8_0", "q5_0", "q4_0"};
}

// For a command that has no reference.
inline std::vector<std::string> bf16AndDefaultFormats() {
    std::vector<std::string> names = defaultFormats();
    names.insert(names.begin(), "bf16");
    return names;
}

struct DeviceRequest {
    std::string device = "auto";  // "auto", "cpu" or "cuda"
    std::string compute;          // "bf16" or "f32"; empty for bf16 where the device has it
    int threads = 0;              // 0 for all cores
    int pageTokens = defaultPageTokens;
};

// Of a comparison that goes on after an interruption.
struct ResumedWindows {
    int first = 0;
    int knownEnd = 0;  // the run has a part of each window before this one, so those are reported one by one
};

// A comparison as the user sets it up, on the command line or in the window.
struct CompareRequest {
    std::string model{defaultModel};
    std::string textPath;  // with neither path, the built-in text
    std::string tokensPath;
    std::vector<std::string> formats = defaultFormats();
    std::string reference = "bf16";
    int ctx = 0;      // 0 for defaultCtx, or the model's trained context if that is shorter
    int windows = 0;  // 0 for all that the text holds
    int chunk = 0;    // tokens a step in a window's second half; 0 lets the engine choose
    DeviceRequest device;
    Shard shard{};
    std::string modelHash{};  // if it follows up a run, that run's: other weights are refused
    std::optional<ResumedWindows> resumption{};
};

}  // namespace kvscope
