#include "engine/jobs/beam_search.h"

#include <algorithm>

namespace kvscope {

bool BeamSearch::Rules::ends(std::span<const int32_t> tokens) const {
    return !tokens.empty() && std::ranges::count(endTokens, tokens.back()) > 0;
}

std::vector<int> BeamSearch::advance(std::span<const Candidates> candidates) {
    struct Extension {
        int parent = 0;
        int32_t token = 0;
        double logProbability = 0;
    };
    std::vector<Extension> ranked;
    for (int parent = 0; parent < std::ssize(m_beams); ++parent) {
        for (const auto& [token, logProbability] : candidates[parent])
            ranked.push_back({parent, token, m_beams[parent].logProbability + logProbability});
    }
    std::ranges::stable_sort(ranked, std::greater(), &Extension::logProbability);

    const auto width = static_cast<size_t>(m_rules.width);
    const bool isLast = std::ssize(m_beams.front().tokens) + 1 == m_rules.maxTokens;
    std::vector<Beam> next;
    std::vector<int> parents;
    for (size_t rank = 0; rank < ranked.size() && next.size() < width; ++rank) {
        const auto& [parent, token, logProbability] = ranked[rank];
        Beam beam{m_beams[parent].tokens, logProbability};
        beam.tokens.push_back(token);
        if (!isLast && !m_rules.ends(beam.tokens)) {
            next.push_back(std::move(beam));
            parents.push_back(parent);
        } else if (rank < width) {
            m_finished.push_back(std::move(beam));
        }
    }
    std::ranges::stable_sort(m_finished, std::greater(), &Beam::mean);
    m_finished.resize(std::min(m_finished.size(), width));
    if (next.empty() || (m_finished.size() == width && next.front().mean() <= m_finished.back().mean())) return {};
    m_beams = std::move(next);
    return parents;
}

}  // namespace kvscope
