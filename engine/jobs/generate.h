#pragma once

#include <optional>

#include "engine/jobs/job.h"
#include "engine/records/compare_request.h"

namespace kvscope {

struct GenerateRequest {
    std::string model{defaultModel};
    std::string prompt;
    std::vector<std::string> formats = defaultFormats();
    std::string reference = "bf16";
    int maxTokens = 64;
    DeviceRequest device;
};

struct Generation {
    std::string format;
    std::vector<int32_t> tokens;         // with the end token, if one came
    std::string text;                    // without it
    std::optional<int> firstDifference;  // from the reference's tokens
    bool failed = false;                 // its logits were not finite, and it stopped there
};

struct Generations {
    std::vector<std::string> notes;
    std::vector<Generation> lanes;  // the reference first
};

// Continues the prompt greedily in every lane.
Generations generate(const GenerateRequest& request, Job& job);

}  // namespace kvscope
