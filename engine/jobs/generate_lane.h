#pragma once

#include "engine/forward/forward_pass.h"
#include "engine/jobs/beam_search.h"
#include "engine/jobs/generate.h"

namespace kvscope {

// Serves requests from one format's cache. A request that finds the pool full ends there, and the others go on.
class GenerateLane {
public:
    struct Step {
        LaneStep fed;
        int logitRows = 0;  // the last ones
    };

    GenerateLane(KvCache& cache, size_t prefixBytes, const BeamSearch::Rules& rules)
        : m_cache(cache), m_prefixes(cache, prefixBytes), m_rules(rules) {}

    PrefixCache& prefixes() { return m_prefixes; }

    // The reply is filled in when the request ends. Its prompt must be read before the next is admitted.
    void admit(std::vector<int32_t> prompt, Reply& reply);
    // Both are empty if there is nothing to do: the next part of that prompt, and the next token of every beam.
    Step promptStep(int mostTokens);
    Step decodeStep();
    // Takes the candidates of that step's logit rows.
    void choose(std::span<const Candidates> candidates);
    // Ends all requests with what they have.
    void stop();

private:
    struct Request {
        Reply* reply = nullptr;
        std::vector<int32_t> prompt;
        BeamSearch search;
        std::vector<Sequence> sequences;  // by beam; none once it has ended

        bool readsPrompt() const { return search.beams().front().tokens.empty(); }
    };

    // If the step does not fit, it refuses the newest request.
    bool findRoomFor(const Step& step);
    void advance(Request& request, std::span<const Candidates> candidates);
    void finish(Request& request);
    void cutShort(Request& request, Ending ending, std::string refusal = {});
    void close(Request& request);

    KvCache& m_cache;
    PrefixCache m_prefixes;
    BeamSearch::Rules m_rules;
    std::vector<Request> m_requests;  // the oldest first
};

}  // namespace kvscope
