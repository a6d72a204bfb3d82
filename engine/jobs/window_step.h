#pragma once

#include "engine/forward/forward_pass.h"

namespace kvscope {

// One step of a window, and where in it the logits of the scored positions lie. Position p scores token p + 1.
//
// A diffusion model scores each token where it is masked. Each block of the second half comes with draftsPerBlock
// drafts: the nth has its first n parts unmasked, and scores the next part.
class WindowStep {
public:
    // The next one for the sequence, which holds the window's first tokens. `chunk` is as in CompareRequest.
    WindowStep(ForwardPass& pass, Sequence sequence, std::span<const int32_t> window, bool scores, int chunk = 0);

    Range positions() const { return m_positions; }
    int rows() const { return static_cast<int>(m_fed.tokens.size()); }
    void run(StepObserver& observer) { m_pass.step(m_fed, m_firstOutput, observer); }
    // After run(): as many scored positions at a time as the pass has room for, as [lane][position].
    void seeLogits(const std::function<void(Rows logits, Range positions)>& see,
                   const std::function<void()>& beforeEach = {});

private:
    void addDrafts(Sequence sequence, std::span<const int32_t> window);

    ForwardPass& m_pass;
    Range m_positions;
    Range m_scored;
    LaneStep m_fed;
    int m_firstOutput = 0;
    std::vector<int> m_scoredRows;  // of a diffusion model, by scored position
};

// Throws InputError unless a window's halves are whole blocks of the model.
void requireWholeBlocks(const ModelDescription& model, int ctx);

// What a run's reader must know of how a diffusion model is scored.
std::string diffusionNote(const ModelDescription& model);

}  // namespace kvscope
