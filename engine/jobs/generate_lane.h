#pragma once

#include "engine/forward/forward_pass.h"
#include "engine/jobs/beam_search.h"
#include "engine/jobs/generate.h"

namespace kvscope {

// Serves requests from one format's cache. A request that finds the pool full ends there, and the others go on.
class ServingLane {
public:
    struct Step {
        LaneStep fed;
        int logitRows = 0;  // the last ones
    };

    ServingLane(KvCache& cache, size_t prefixBytes, const BeamSearch::Rules& rules, int block)
        : m_cache(cache), m_prefixes(cache, prefixBytes, block), m_rules(rules) {}
    virtual ~ServingLane() = default;

    PrefixCache& prefixes() { return m_prefixes; }

    // The reply is filled in when the request ends. Its prompt must be read before the next is admitted.
    virtual void admit(std::vector<int32_t> prompt, Reply& reply) = 0;
    // Both are empty if there is nothing to do: the next part of that prompt, and the next step of the replies.
    virtual Step promptStep(int mostTokens) = 0;
    virtual Step decodeStep() = 0;
    // Takes the candidates of that step's logit rows.
    virtual void choose(std::span<const Candidates> candidates) = 0;
    // Ends all requests with what they have.
    virtual void stop() = 0;

protected:
    Sequence openFor(std::span<const int32_t> prompt, Reply& reply);
    // If the step does not fit, it refuses the newest request.
    bool findRoomFor(const Step& step);
    virtual void refuseNewest(std::string refusal) = 0;

    KvCache& m_cache;
    PrefixCache m_prefixes;
    BeamSearch::Rules m_rules;
};

// A token at a time, for each beam.
class GenerateLane final : public ServingLane {
public:
    GenerateLane(KvCache& cache, size_t prefixBytes, const BeamSearch::Rules& rules)
        : ServingLane(cache, prefixBytes, rules, 1) {}

    void admit(std::vector<int32_t> prompt, Reply& reply) override;
    Step promptStep(int mostTokens) override;
    Step decodeStep() override;
    void choose(std::span<const Candidates> candidates) override;
    void stop() override;

private:
    struct Request {
        Reply* reply = nullptr;
        std::vector<int32_t> prompt;
        BeamSearch search;
        std::vector<Sequence> sequences;  // by beam; none once it has ended

        bool readsPrompt() const { return search.beams().front().tokens.empty(); }
    };

    void refuseNewest(std::string refusal) override;
    void advance(Request& request, std::span<const Candidates> candidates);
    void finish(Request& request);
    void cutShort(Request& request, Ending ending, std::string refusal = {});
    void close(Request& request);

    std::vector<Request> m_requests;  // the oldest first
};

}  // namespace kvscope
