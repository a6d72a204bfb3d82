#include "engine/jobs/window_walk.h"

#include <algorithm>

#include "engine/jobs/corpus.h"
#include "engine/jobs/window_step.h"

namespace kvscope {
namespace {

class LayerWatcher : public StepObserver {
public:
    explicit LayerWatcher(std::function<void(int, const LayerStep&)> see) : m_see(std::move(see)) {}

    void afterAttention(int layer, const LayerStep& firstLane) override { m_see(layer, firstLane); }

private:
    std::function<void(int, const LayerStep&)> m_see;
};

}  // namespace

PassPlan LoadedModel::referencePlan(int ctx, int leastStep) const {
    const auto planWith = [&](int stepTokens) {
        CacheDemand demand = windowDemand(ctx);
        demand.stepTokens = stepTokens;
        return planPass(model.description(), {setup.shapeOf(setup.formats().front(), ctx)}, demand,
                        setup.device().compute, backend().info());
    };
    return planWith(std::max(leastStep, planWith(0).stepTokens));
}

Sequence walkWindow(ForwardPass& pass, std::span<const int32_t> tokens, const WindowWatch& watch, Job& job,
                    ProgressSpan progress) {
    const PassPlan& plan = pass.plan();
    const auto ctx = static_cast<int>(tokens.size());
    const auto layers = static_cast<double>(plan.lanes.front().shape.layers.size());
    const Sequence sequence = pass.restart();
    for (Range step; step.end < ctx;) {
        WindowStep next(pass, sequence, tokens, static_cast<bool>(watch.seeLogits));
        step = next.positions();
        const auto advance = [&](double share) {
            job.advance(progress.begin + progress.length * (step.begin + share * step.size()) / ctx);
        };
        LayerWatcher watcher([&](int layer, const LayerStep& rows) {
            if (watch.seeLayer) watch.seeLayer(layer, rows, step, sequence);
            advance((layer + 1) / layers);
        });
        next.run(watcher);
        next.seeLogits([&](Rows logits, Range positions) {
            watch.seeLogits(logits, positions);
            advance(1);
        });
    }
    return sequence;
}

WindowSpan firstWindows(WindowSpan windows, int tokens) {
    return windows.first(std::clamp<size_t>(divideUp<size_t>(tokens, windows.front().size()), 1, windows.size()));
}

void inGroupsThatFit(const LoadedModel& loaded, std::span<const Format> formats,
                     const std::function<double(std::span<const Format>)>& bytesOf,
                     const std::function<void(std::span<const Format>, ProgressSpan)>& run) {
    const double room = roomBeside(loaded.backend(), {}) - loaded.model.streamingBytes();
    for (size_t first = 0; first < formats.size();) {
        size_t count = formats.size() - first;
        while (count > 1 && bytesOf(formats.subspan(first, count)) > room) count = (count + 1) / 2;
        run(formats.subspan(first, count), ProgressSpan().part(first, count, formats.size()));
        first += count;
    }
}

}  // namespace kvscope
