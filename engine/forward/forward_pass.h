#pragma once

#include "engine/forward/lane.h"
#include "engine/forward/model.h"
#include "engine/forward/pass_plan.h"

namespace kvscope {

// One lane's work on its cache in one layer of a step.
struct CacheWork {
    int lane = 0;
    int layer = 0;
    int firstPosition = 0;
    Rows queries;  // of all the step's tokens, after RoPE
    TokenRows tokens;
    AttentionCall attention;  // for the last of those tokens; in the last layer it may have no rows
};

// Lets a job time and inspect a pass. Any method may throw to abandon the step.
class StepObserver {
public:
    virtual ~StepObserver() = default;

    virtual void store(Backend& backend, const CacheWork& work) { backend.store(work.attention.cache, work.tokens); }
    virtual void attend(Backend& backend, const CacheWork& work) { backend.attend(work.attention); }
    // All lanes' work is done, and their activations are still there.
    virtual void afterAttention(std::span<const CacheWork> /*lanes*/) {}
};

// Runs the lanes in lockstep: a layer's weights multiply all lanes' rows at once, and each lane has its own cache.
// Rows are [lane][token].
class ForwardPass {
public:
    ForwardPass(Backend& backend, const Model& model, PassPlan plan);

    const PassPlan& plan() const { return m_plan; }
    const Lane& lane(int index) const { return m_lanes[index]; }
    int length() const { return m_lanes.front().length(); }
    const int32_t* positionsFrom(int position) const { return m_positions.data() + position; }

    void clear();

    // Feeds all lanes the same tokens, at most plan().stepTokens. Only those from `firstOutput` on will have logits.
    void step(std::span<const int32_t> tokens, int firstOutput, StepObserver& observer);
    // Feeds each lane one token of its own.
    void stepApart(std::span<const int32_t> laneTokens, StepObserver& observer);

    // [lane][token] logits of up to plan().logitPositions tokens of the last step, valid until the next call.
    Rows logits(int firstToken, int count);

private:
    void runLayers(std::span<const int32_t> rowTokens, bool lanesAgree, int firstOutput, StepObserver& observer);
    void prepareAngles(int firstPosition);
    Rows projectHeads(int layer, int rows);
    void attend(int layer, Rows heads, int firstNeeded, StepObserver& observer);
    void finishLayer(int layer, int firstRow, int rows);
    Rows residual(int firstRow, int rows) const;

    Backend& m_backend;
    const Model& m_model;
    const ModelDescription& m_shape;
    PassPlan m_plan;
    std::vector<Lane> m_lanes;
    DeviceArray<int32_t> m_positions;  // 0, 1, 2 ...
    DeviceArray<int32_t> m_tokens;
    std::vector<DeviceArray<float>> m_angles;  // by RoPE
    std::pair<int, int> m_anglePositions;      // the first and the count
    DeviceRows m_residual;
    DeviceRows m_normed;
    DeviceRows m_heads;  // Q, K and V
    DeviceRows m_attended;
    DeviceRows m_gated;
    DeviceRows m_logits;
    int m_stepTokens = 0;
};

}  // namespace kvscope
