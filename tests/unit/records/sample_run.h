#pragma once

#include <string>
#include <vector>

#include "engine/records/run_results.h"

// A small run with a different value in every field. version1.kvs holds these records, so the values must stay.
namespace kvscope::sample {

inline RunStart start(const std::vector<std::string>& names = {"bf16", "q4_0"}, int ctx = 8, int windows = 2) {
    RunStart start{.version = "0.1.0",
                   .model = "tiny",
                   .family = "llama",
                   .text = "notes.txt",
                   .layers = {{4, 2, 3, 0}, {6, 1, 5, 7}},
                   .lanes = {},
                   .ctx = ctx,
                   .windows = windows,
                   .pageTokens = 16,
                   .positionsPerBin = divideUp(ctx, 2),
                   .attentionSamples = 3,
                   .device = "Some CPU",
                   .compute = "f32",
                   .timer = "steady_clock",
                   .notes = {"No GPU was found."}};
    for (const std::string& name : names) {
        start.lanes.push_back(start.lanes.empty() ? LaneInfo{name, {{{16, false}, {16, false}}}, 16}
                                                  : LaneInfo{name, {{{4, true}, {8, false}}}, 6.25});
    }
    return start;
}

inline LayerValues layerValues() {
    const ValueStats keys{{160, {5, 0, 7}}, {1, 2, 3}, {{1, 3, 4, 2}, {}}};
    const ValueStats values{{150, {9}}, {6, 5, 4}, {{2, 6, 11, 3}, {5, 5, 5, 1}}};
    return {0, {{keys, values}, {values, keys}}};
}

inline LayerStats layerStats() {
    const SideStats keys{200, 2, 50, 1, {0xff}, {140, {1, 2}}, {{0.5F, 2, 2.5F, 2}, {}}, {1000, 10}};
    const SideStats values{400, 4, 20, 0, {0, 0, 0, 0, 0, 0, 0, 0xffff}, {}, {}, {1000, 1}};
    return {1, 0, {{{keys, values}, {100, 4}}, {{keys, values}, {300, 0}}}};
}

// kl is [lane][position]. A lane agrees with the reference where its KL is under 1, and its perplexity is exp(2 + KL).
inline Scores scores(int window, int firstPosition, const std::vector<std::vector<float>>& kl) {
    Scores scores{window, firstPosition, {}};
    for (const std::vector<float>& own : kl) {
        LaneScores& lane = scores.lanes.emplace_back();
        lane.kl = own;
        for (const float value : own) {
            const int position = firstPosition + static_cast<int>(lane.agrees.size());
            lane.targetLogProbability.push_back(-2 - value);
            lane.agrees.push_back(value < 1 ? 1 : 0);
            for (int place = 0; place < candidateCount; ++place) {
                lane.candidates.push_back(10 * position + place);
                lane.candidateLogProbabilities.push_back(static_cast<float>(-1 - place));
            }
        }
    }
    return scores;
}

inline MemoryUse memory(int lane, double bytesPerToken) {
    return {lane, 8, 100, 20, 3, 40, 500, bytesPerToken};
}

inline KernelTime decodeTime(int window) {
    return {1, window, "decode", 2, 8000, 16000, 4e6, 2000};
}

inline std::vector<Record> records() {
    return {start(),
            Progress{"Window 1 of 2", 0.25, 12},
            WindowTokens{0, {11, 12, 13, 14, 15, 16, 17, 18}},
            memory(0, 128),
            memory(1, 50),
            layerValues(),
            layerStats(),
            scores(0, 4, {{0, 0}, {0.25F, 0.5F}}),
            scores(0, 6, {{0}, {1.5F}}),
            decodeTime(0),
            NoiseFloor{0.001, 3},
            scores(1, 4, {{0}, {0.75F}}),
            decodeTime(1),
            RunEnd{Outcome::Finished, "", 1.5}};
}

inline RunResults resultsOf(const std::vector<Record>& records) {
    RunResults results;
    for (const Record& record : records) results.add(record);
    return results;
}

}  // namespace kvscope::sample
