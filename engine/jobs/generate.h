#pragma once

#include <optional>

#include "engine/cache/prefix_cache.h"
#include "engine/jobs/job.h"
#include "engine/records/compare_request.h"

namespace kvscope {

struct GenerateRequest {
    std::string model{defaultModel};
    std::vector<std::string> prompts;  // each starts a conversation
    std::vector<std::string> turns;    // each follows the last reply of every conversation
    std::vector<std::string> formats = defaultFormats();
    std::string reference = "bf16";
    int maxTokens = 64;
    int beams = 1;
    int batch = 16;                      // conversations that run at once
    bool resets = false;                 // each conversation runs alone, on a cache that was reset
    bool keepsPrefixes = false;          // even if no later prompt or turn can reuse them
    std::optional<int64_t> prefixBytes;  // both for each format; by default, as much as the run can use
    std::optional<int64_t> poolBytes;
    DeviceRequest device;
};

enum class Ending : uint8_t {
    NotRun,  // the run was stopped first, or the turn before was cut short
    EndToken,
    MaxTokens,
    NotFinite,  // its logits
    PoolFull,
    Stopped
};

struct Reply {
    int prompt = 0;
    int turn = 0;          // 0 answers the prompt itself
    int promptTokens = 0;  // the whole conversation before it
    int reusedTokens = 0;  // those that came from the prefix cache
    int codedTokens = 0;   // those of its sequence that had passed through codes by the end
    Ending ending = Ending::NotRun;
    std::string refusal;                  // with Ending::PoolFull
    std::vector<int32_t> tokens;          // with the end token, if one came
    std::string text;                     // without it
    std::vector<std::string> tokenBytes;  // [token]
    PageMap pages;                        // of its format's cache, at its last step
    std::optional<int> firstDifference;   // from the reference's tokens, as far as both go

    bool isWhole() const { return ending == Ending::EndToken || ending == Ending::MaxTokens; }
};

struct Generation {
    std::string format;
    std::vector<Reply> replies;  // [prompt][turn]
    PrefixCounts prefixes;
    size_t poolBytes = 0;
    size_t peakBytes = 0;  // the most of them that were in use at once
};

struct Generations {
    std::vector<std::string> notes;
    std::vector<Generation> lanes;  // the reference first
    bool stopped = false;
    std::string device{};
    double decodeSeconds = 0;  // of all lanes together, without the prompts
};

// Runs the conversations in every lane. Once the model has loaded, a stop gives what has been made so far.
Generations generate(const GenerateRequest& request, Job& job);

}  // namespace kvscope
