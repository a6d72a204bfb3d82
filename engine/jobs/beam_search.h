#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace kvscope {

struct Candidate {
    int32_t token = 0;
    float logProbability = 0;
};

// The likeliest next tokens, the best first. Empty if the logits were not finite.
using Candidates = std::vector<Candidate>;

// The search of transformers' `generate` with its defaults: texts rank by their mean log probability, and it ends once
// it has `width` of them and the leading beam's mean is no better than the worst. A width of 1 is greedy.
class BeamSearch {
public:
    struct Rules {
        int width = 1;
        int maxTokens = 0;
        std::span<const int32_t> endTokens;

        int candidatesPerBeam() const { return width == 1 ? 1 : width + static_cast<int>(endTokens.size()); }
        bool ends(std::span<const int32_t> tokens) const;
    };

    struct Beam {
        std::vector<int32_t> tokens;
        double logProbability = 0;

        double mean() const { return logProbability / static_cast<double>(tokens.size()); }
    };

    explicit BeamSearch(const Rules& rules) : m_rules(rules) {}

    // The likeliest first. At the start there is one, with no tokens.
    const std::vector<Beam>& beams() const { return m_beams; }
    // Takes each beam's candidates, and gives the old index of each new beam. If it gives none, the search is over and
    // the beams stay as they were.
    std::vector<int> advance(std::span<const Candidates> candidates);
    // Once the search is over.
    const Beam& winner() const { return m_finished.front(); }

private:
    Rules m_rules;
    std::vector<Beam> m_beams = std::vector<Beam>(1);
    std::vector<Beam> m_finished;  // the best first
};

}  // namespace kvscope
