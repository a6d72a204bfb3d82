#pragma once

#include "engine/cache/kv_cache.h"
#include "engine/forward/delta_mixer.h"
#include "engine/forward/head_rotator.h"
#include "engine/forward/latent_heads.h"
#include "engine/forward/layer_inputs.h"
#include "engine/forward/mlp_block.h"
#include "engine/forward/pass_plan.h"

namespace kvscope {

// What a step feeds one lane: at most PassPlan::stepTokens tokens, those of each feed in order and then
// those of each draft.
struct LaneStep {
    std::vector<Feed> feeds;
    std::vector<int32_t> tokens;
    std::vector<Draft> drafts{};
};

// Lets a job time and inspect a pass. Any method may throw, after which the caches must be reset.
class StepObserver : public CacheObserver {
public:
    // What the cache reports next is of this lane and layer.
    virtual void enter(int /*lane*/, int /*layer*/) {}
    // All lanes have attended in a layer with a cache of its own. The first lane's rows are still there.
    virtual void afterAttention(int /*layer*/, const LayerStep& /*firstLane*/) {}
};

// Runs the lanes in lockstep: a layer's weights multiply all lanes' rows at once, and each lane has its own cache.
// Rows are [lane][feed][token].
//
// In step(), a lane has no rows of its own below the first layer in which its cache differs from the first lane's. It
// needs no cache there either: a plan may give it only the last layers (CacheShape::from). Nor has it rows of its own
// in a prompt that both read unquantized. A lane that rounds its weights otherwise always has them.
class ForwardPass {
public:
    ForwardPass(Backend& backend, const Model& model, PassPlan plan);

    const PassPlan& plan() const { return m_plan; }
    const ModelDescription& model() const { return m_shape; }
    KvCache& cache(int lane) { return m_caches[lane]; }
    Workspace& workspace() { return m_workspace; }

    // Resets every cache and opens a sequence in each. Caches that have had the same calls give it the same number.
    Sequence restart();

    // How many of these tokens the next step() should take: all that fit, but a prompt that lanes share by itself.
    int stepTokensOf(Feed rest) const;
    // Feeds all lanes alike, each sequence with one prompt. Only the tokens from `firstOutput` on will have logits.
    void step(const LaneStep& all, int firstOutput, StepObserver& observer);
    // Feeds each lane its own tokens, maybe none. If a pool is full it throws CacheFull, and no lane has changed.
    void stepApart(std::span<const LaneStep> lanes, StepObserver& observer);

    // Both give the logits of at most plan().logitPositions rows a lane, valid until the next call. The first is for
    // step(), and gives [lane][token]; the second is for stepApart().
    Rows logits(int firstToken, int count);
    Rows logitsOfRows(std::span<const int> rows);
    // As logits(), for any of the step's tokens.
    Rows logitsOfTokens(std::span<const int> tokens);

private:
    // Rows that one product can take.
    struct RowRun {
        Range rows;
        WeightScheme weights;
    };

    void runLayers(std::span<const LaneStep* const> lanes, bool lanesAgree, int firstOutput, StepObserver& observer);
    int layersSharedIn(std::span<const Feed> feeds, int lane) const;
    void embed(std::span<const int32_t> tokens);
    std::vector<RowRun> neededRows(int firstNeeded, int ownRows) const;
    void projectHeads(int layer, Range rows, const LinearPrecision& precision);
    int attend(int layer, int ownRows, int firstNeeded, StepObserver& observer);
    int recur(int layer, int ownRows);
    int partLanesAt(int layer, int ownRows);
    void finishLayer(int layer, Range rows, const WeightScheme& scheme);
    Rows headsOf(int layer, Range rows) const;
    Rows mixedOf(int layer, Range rows) const;
    Rows logitsOfRuns(std::span<const int> firstRows, int count);
    Rows residual(int firstRow, int rows) const;
    int firstCachedLayer(int lane) const;

    Backend& m_backend;
    const Model& m_model;
    const ModelDescription& m_shape;
    PassPlan m_plan;
    Workspace m_workspace;
    std::deque<KvCache> m_caches;
    DeviceArray<int32_t> m_tokens;
    LayerTools m_tools;
    HeadRotator m_rotator;
    DeltaMixer m_delta;
    LatentHeads m_latent;
    MlpBlock m_mlp;
    LayerInputs m_layerInputs;
    DeviceRows m_residual;
    DeviceRows m_heads;  // what a layer's input projection gives
    DeviceRows m_mixed;  // what its output projection takes
    DeviceRows m_logits;
    std::vector<int> m_alwaysShared;  // layers, by lane
    std::vector<int> m_sharedLayers;  // the same in this step
    std::vector<int> m_partingOrder;  // the lanes by those, which keeps the rows in use together
    std::vector<Range> m_laneRows;    // of the last step
    int m_draftedRows = 0;            // the last of the first lane's
};

}  // namespace kvscope
