#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/records/records.h"

namespace kvscope {

// The records of one run, added up. A plain value, so a copy can go to another thread.
struct RunResults {
    std::optional<RunStart> start;
    std::vector<LayerValues> values;             // [layer]; `heads` is empty until the layer is measured
    std::vector<std::vector<LayerStats>> stats;  // [lane][layer]; likewise
    std::vector<Scores> scores;                  // one entry a window, its positions joined
    std::vector<WindowTokens> tokens;
    std::vector<std::vector<MemoryUse>> memory;    // [lane], in order of arrival
    std::vector<std::vector<KernelTime>> kernels;  // [lane], one entry for each window and kernel
    std::optional<NoiseFloor> noiseFloor;
    std::optional<RunEnd> end;

    // Throws InputError, changing nothing, for a record that does not fit the run's shape.
    void add(const Record& record);

    bool partial() const { return !end || end->outcome != Outcome::Finished; }
};

}  // namespace kvscope
