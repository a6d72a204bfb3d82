#pragma once

#include <map>

#include "engine/records/compare_request.h"
#include "engine/records/run_results.h"

namespace kvscope {

// Why the run cannot be resumed, as a sentence; empty if it can. The run must have started.
std::string obstacleToResuming(const RunResults& run);

// Takes up an interrupted comparison. Its scores and each layer's statistics may break off at different windows, so the
// worker starts at the earliest of those, and what it measures a second time is left out.
class Resumption {
public:
    // Throws InputError with the obstacle.
    explicit Resumption(RunResults run);

    const CompareRequest& request() const { return m_request; }
    std::optional<VerdictCriteria> savedCriteria() const { return m_run.criteria; }

    // Takes the worker's first record, once, and gives the run that its others add to. Throws InputError if the worker
    // has another job before it, such as a text that was edited since.
    RunResults begin(const RunStart& again);
    // Asked of each later record, in order.
    bool isNew(const Record& record);

private:
    RunResults m_run;
    CompareRequest m_request;
    int m_scoredEnd = 0;                                 // the windows before it are scored
    std::map<std::pair<int, int>, int> m_statisticsEnd;  // by lane and layer; lane -1 is the model's own values
    int m_window = 0;
    bool m_sameDevice = true;
};

}  // namespace kvscope
