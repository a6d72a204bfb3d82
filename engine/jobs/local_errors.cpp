#include "engine/jobs/local_errors.h"

#include <ranges>

#include "engine/jobs/corpus.h"
#include "engine/jobs/error_probe.h"
#include "engine/records/merging.h"

namespace kvscope {
namespace {

PassPlan planProbedLanes(const LoadedModel& loaded, std::span<const Format> formats, int ctx) {
    std::vector lanes{loaded.setup.shapeOf(loaded.setup.formats().front(), ctx)};
    for (const Format& format : formats) lanes.push_back(loaded.setup.shapeOf(format, ctx));
    return planPass(loaded.model.description(), std::move(lanes), windowDemand(ctx), loaded.setup.device().compute,
                    loaded.backend().info());
}

}  // namespace

std::vector<std::vector<HeadErrors>> localErrors(const LoadedModel& loaded, std::span<const Format> formats,
                                                 WindowSpan windows) {
    const ModelDescription& model = loaded.model.description();
    const auto ctx = static_cast<int>(windows.front().size());
    std::vector<std::vector<HeadErrors>> errors;
    const auto bytesOfGroup = [&](std::span<const Format> group) {
        const PassPlan probed = planProbedLanes(loaded, group, ctx);
        const PassPlan reference = loaded.referencePlan(ctx, probed.stepTokens);
        return cacheBytesOf(reference) + workingBytesOf(reference, model) + ErrorProbe::bytesFor(probed);
    };
    inGroupsThatFit(loaded, formats, bytesOfGroup, [&](std::span<const Format> group, ProgressSpan progress) {
        const PassPlan probed = planProbedLanes(loaded, group, ctx);
        ForwardPass pass(loaded.backend(), loaded.model, loaded.referencePlan(ctx, probed.stepTokens));
        ErrorProbe probe(loaded.backend(), loaded.model, probed, pass);
        std::vector<DeviceArray<ErrorSums>> sums;  // [layer][format][head]
        for (const LayerDescription& layer : model.layers)
            sums.emplace_back(loaded.backend(), group.size() * layer.kvHeads);
        const auto measure = [&](int layer, const LayerStep& rows, Range positions, Sequence sequence) {
            probe.seeQueries(layer, rows.queries, positions.begin);
            if (positions.end < ctx) return;
            const LayerStep step = probe.referenceStep(layer, sequence);
            probe.attendExactly(layer, step);
            const int heads = model.layers[layer].kvHeads;
            for (ptrdiff_t format = 0; format < std::ssize(group); ++format) {
                probe.replayIn(static_cast<int>(format) + 1, layer, step);
                loaded.backend().sumErrors(step.output, probe.foundRows(step), heads,
                                           sums[layer].data() + format * heads);
            }
        };
        for (const auto& [index, tokens] : std::views::enumerate(windows)) {
            probe.beginWindow(static_cast<int>(index));
            walkWindow(pass, tokens, {.seeLayer = measure}, loaded.job, progress.part(index, 1, windows.size()));
        }
        for (size_t format = 0; format < group.size(); ++format) {
            std::vector<HeadErrors>& layers = errors.emplace_back();
            for (const auto& [all, layer] : std::views::zip(sums, model.layers))
                layers.push_back(all.download(format * layer.kvHeads, layer.kvHeads));
        }
    });
    return errors;
}

ErrorSums pooledOver(const HeadErrors& heads) {
    ErrorSums all;
    for (const ErrorSums& head : heads) merge(all, head);
    return all;
}

}  // namespace kvscope
