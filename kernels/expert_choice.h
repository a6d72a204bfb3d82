#pragma once

#include "kernels/activations.h"
#include "kernels/layer_kernels.h"

// The router's choice for one token. A Team is the threads that share the work: it has index(), size() and sync(), and
// combine(value, how), which gives every member the result. On the CPU it is one thread.
namespace kvscope {

constexpr int mostExpertGroups = 64;

// Of two with the same weight the lower index wins, so the order is total.
struct BetterChoice {
    KV_PORTABLE static bool isBetter(ExpertChoice one, ExpertChoice other) {
        return one.weight > other.weight || (one.weight == other.weight && one.index < other.index);
    }
    KV_PORTABLE ExpertChoice operator()(ExpertChoice one, ExpertChoice other) const {
        return isBetter(one, other) ? one : other;
    }
};

struct PlainSum {
    KV_PORTABLE float operator()(float one, float other) const { return one + other; }
};

struct ExpertRanking {
    const float* scores;
    const float* bias;
    int groupSize;
    uint64_t openGroups = ~uint64_t{0};

    KV_PORTABLE static ExpertChoice start() { return {-1, INFINITY}; }

    // The best of the experts in [first, end) that rank below `last`.
    template <typename Team>
    KV_PORTABLE ExpertChoice next(ExpertChoice last, int first, int end, const Team& team) const {
        ExpertChoice best{end, -INFINITY};
        const bool allOpen = openGroups == ~uint64_t{0};
        for (int expert = first + team.index(); expert < end; expert += team.size()) {
            const bool isOpen = allOpen || (openGroups >> (expert / groupSize) & 1) != 0;
            const float score = scores[expert] + (bias != nullptr ? bias[expert] : 0);
            const ExpertChoice each{expert, isOpen ? greater(-INFINITY, score) : -INFINITY};
            if (BetterChoice::isBetter(each, best) && BetterChoice::isBetter(last, each)) best = each;
        }
        return team.combine(best, BetterChoice{});
    }

    template <typename Team>
    KV_PORTABLE void keepBestGroups(const Routing& routing, const Team& team) {
        float worth[mostExpertGroups];
        for (int group = 0; group < routing.groups; ++group) {
            worth[group] = 0;
            ExpertChoice last = start();
            for (int rank = 0; rank < routing.groupBest; ++rank) {
                last = next(last, group * groupSize, (group + 1) * groupSize, team);
                worth[group] += last.weight;
            }
        }
        for (int group = 0; group < routing.groups; ++group) {
            int ahead = 0;
            for (int other = 0; other < routing.groups; ++other) {
                if (BetterChoice::isBetter({other, worth[other]}, {group, worth[group]})) ++ahead;
            }
            if (ahead >= routing.keptGroups) openGroups &= ~(uint64_t{1} << group);
        }
    }
};

template <typename Team>
KV_PORTABLE void turnIntoScores(float* logits, const Routing& routing, const Team& team) {
    const int experts = routing.experts;
    if (routing.sigmoid) {
        for (int expert = team.index(); expert < experts; expert += team.size())
            logits[expert] = sigmoid(logits[expert]);
        return;
    }
    const float peak = ExpertRanking{logits, nullptr, experts}.next(ExpertRanking::start(), 0, experts, team).weight;
    for (int expert = team.index(); expert < experts; expert += team.size())
        logits[expert] = exponential(logits[expert] - peak);
    float total = 0;
    for (int expert = team.index(); expert < experts; expert += team.size()) total += logits[expert];
    total = team.combine(total, PlainSum{});
    for (int expert = team.index(); expert < experts; expert += team.size()) logits[expert] /= total;
}

template <typename Team>
KV_PORTABLE void chooseExpertsOf(const ChoiceCall& call, int row, const Team& team) {
    const Routing& routing = call.routing;
    auto* scores = reinterpret_cast<float*>(call.logits.row(row));
    turnIntoScores(scores, routing, team);
    team.sync();
    ExpertRanking ranking{scores, call.choiceBias, routing.experts / routing.groups};
    if (routing.keptGroups < routing.groups) ranking.keepBestGroups(routing, team);

    ExpertChoice* choices = call.choices + static_cast<size_t>(row) * routing.chosen;
    ExpertChoice last = ExpertRanking::start();
    float total = 1e-20F;  // sigmoids may all be 0
    for (int rank = 0; rank < routing.chosen; ++rank) {
        last = ranking.next(last, 0, routing.experts, team);
        total += scores[last.index];
        if (team.index() == 0) choices[rank].index = last.index;
    }
    if (team.index() != 0) return;
    for (int rank = 0; rank < routing.chosen; ++rank) {
        const int expert = choices[rank].index;
        const float scale = routing.scale * (call.expertScales != nullptr ? call.expertScales[expert] : 1);
        choices[rank].weight = (routing.normalizes ? scores[expert] / total : scores[expert]) * scale;
    }
}

}  // namespace kvscope
