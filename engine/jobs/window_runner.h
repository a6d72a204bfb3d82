#pragma once

#include "engine/jobs/corpus.h"
#include "engine/jobs/inspector.h"
#include "engine/jobs/kernel_profile.h"
#include "engine/jobs/token_namer.h"

namespace kvscope {

// Takes the windows of a comparison through all lanes, and sends what it measures.
class WindowRunner : private StepObserver {
public:
    // It takes these of the corpus's windows. `chunk` is the tokens of a step in a window's second half, or 0 for as
    // many as the plan allows.
    WindowRunner(Backend& backend, const Model& model, const PassPlan& plan, int chunk, const Corpus& corpus,
                 Range windows, Job& job);

    // For lanes that join a run, which has one.
    void leaveOutNoiseFloor() { m_needsNoiseFloor = false; }
    // For a run that has its first window, and a part of each before `knownEnd`.
    void resume(int knownEnd) { m_knownEnd = knownEnd; }
    Range windows() const { return m_windows; }
    void run(int window);
    // Sends the layer statistics that are still held back.
    void reportLayers();
    // Statistics that end inside a window could not be resumed, so they go out only if the run has no others.
    void reportOnStop();
    bool referenceFailed() const { return m_referenceFailed; }

private:
    void enter(int lane, int layer) override;
    void begin(Phase phase) override;
    void end(Phase phase, const KernelCost& cost) override;
    void stored(const CacheView& cache, const TokenRows& originals, int firstPosition) override;
    void afterAttention(int layer, const LayerStep& reference) override;

    // The first window shows a timeline early, and the second replaces it with that of a warm device.
    bool takesTimeline() const { return m_window <= m_windows.begin + 1; }
    bool inTimeline() const { return takesTimeline() && m_step.end == m_ctx; }
    bool opensRun() const { return m_window == m_windows.begin && m_knownEnd == 0; }
    void reportLayer(int layer);
    void reportNoiseFloor(std::span<const int32_t> tokens);
    void score(Rows logits, Range positions);
    void reportKernels();
    void reportMemory();
    void advance(double shareOfStep);

    Backend& m_backend;
    const Model& m_model;
    const Corpus& m_corpus;
    Job& m_job;
    TokenNamer m_namer;
    ForwardPass m_pass;
    Inspector m_inspector;
    KernelProfile m_profile;
    DeviceArray<int32_t> m_windowTokens;
    DeviceArray<TokenScore> m_scores;
    DeviceRows m_decodeRows;  // the query that decoding is timed with, and its output
    int m_ctx;
    int m_chunk;
    Range m_windows;
    int m_window = 0;
    Sequence m_sequence = 0;
    Range m_step;
    int m_lane = 0;
    int m_layer = 0;
    int m_nextReportedWindow;
    Stopwatch m_sinceReport;
    int m_knownEnd = 0;
    bool m_referenceFailed = false;
    bool m_needsNoiseFloor = true;
};

}  // namespace kvscope
