#pragma once

#include "engine/jobs/generate_lane.h"

namespace kvscope {

// A block at a time. A block starts masked. Each draft of it keeps the likeliest token wherever that is sure enough,
// and in the surest place at least. Once no mask is left, one more step stores the block.
class DiffusionLane final : public ServingLane {
public:
    DiffusionLane(KvCache& cache, size_t prefixBytes, const BeamSearch::Rules& rules, const ModelDescription& model)
        : ServingLane(cache, prefixBytes, rules, model.diffusionBlock), m_model(model), m_block(model.diffusionBlock) {}

    void admit(std::vector<int32_t> prompt, Reply& reply) override;
    Step promptStep(int mostTokens) override;
    Step decodeStep() override;
    void choose(std::span<const Candidates> candidates) override;
    void stop() override;

private:
    static constexpr int32_t masked = -1;

    struct Request {
        Reply* reply = nullptr;
        Sequence sequence = 0;
        std::vector<int32_t> tokens;  // the prompt, the reply, and the rest of the block at hand
        bool readsPrompt = true;
        int logitRows = 0;  // that it waits for
        bool drafts = false;
        bool ended = false;
    };

    void refuseNewest(std::string refusal) override;
    std::span<int32_t> blockOf(Request& request) const;
    void unmask(Request& request, std::span<const Candidates> rows) const;
    std::span<const int32_t> replyOf(const Request& request) const;
    void keepPrefix(const Request& request);
    void end(Request& request, Ending ending, std::string refusal = {});

    const ModelDescription& m_model;
    int m_block;
    std::vector<Request> m_requests;  // the oldest first
};

}  // namespace kvscope
