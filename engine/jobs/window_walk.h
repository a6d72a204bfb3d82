#pragma once

#include "engine/forward/forward_pass.h"
#include "engine/jobs/model_setup.h"
#include "engine/records/tuning_requests.h"

// What the side passes of attribution, tuning and calibration share.
namespace kvscope {

using WindowSpan = std::span<const std::vector<int32_t>>;

struct LoadedModel {
    const ModelSetup& setup;
    const Model& model;
    Job& job;

    Backend& backend() const { return setup.backend(); }
    int layerCount() const { return static_cast<int>(model.description().layers.size()); }
    // A pass of the run's reference alone, in steps of at least so many tokens.
    PassPlan referencePlan(int ctx, int leastStep = 0) const;
};

// Either may be left out. Without `seeLogits`, none are computed.
struct WindowWatch {
    // The first lane's rows of a step, which holds these positions, in each layer with a cache of its own.
    std::function<void(int layer, const LayerStep& rows, Range positions, Sequence sequence)> seeLayer{};
    // [lane][token], of scored positions.
    std::function<void(Rows logits, Range positions)> seeLogits{};
};

// The part of an activity's progress that some work makes.
struct ProgressSpan {
    double begin = 0;
    double length = 1;

    ProgressSpan part(size_t first, size_t count, size_t total) const {
        const double unit = length / static_cast<double>(total);
        return {begin + unit * static_cast<double>(first), unit * static_cast<double>(count)};
    }
};

// Takes one window through a pass, from empty caches, which then hold the sequence that it returns.
Sequence walkWindow(ForwardPass& pass, std::span<const int32_t> tokens, const WindowWatch& watch, Job& job,
                    ProgressSpan progress);

// The first windows, as many as hold so many tokens, and at least one.
WindowSpan firstWindows(WindowSpan windows, int tokens);

// Hands `run` the formats in groups, each as large as fits the device's free memory.
void inGroupsThatFit(const LoadedModel& loaded, std::span<const Format> formats,
                     const std::function<double(std::span<const Format>)>& bytesOf,
                     const std::function<void(std::span<const Format>, ProgressSpan)>& run);

}  // namespace kvscope
