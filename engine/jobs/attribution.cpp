#include "engine/jobs/attribution.h"

#include <format>
#include <ranges>

#include "engine/jobs/calibration.h"
#include "engine/jobs/corpus.h"
#include "engine/jobs/follow_ups.h"
#include "engine/jobs/lane_scorer.h"

namespace kvscope {

Format partOf(const Format& format, const Format& rest, std::span<const LayerDescription> layers,
              const std::function<bool(int, Side)>& takes) {
    Format part;
    part.name = format.name;
    part.paging = format.paging;
    part.usual = rest.usual;
    const std::vector<LayerFormat> all = layerFormatsOf(format, layers);
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
        LayerFormat own = all[layer];
        int taken = 0;
        for (const Side side : {Keys, Values}) {
            const bool isTaken = takes(layer, side);
            const bool keepsQueries = isTaken && side == Keys && own.queries;
            if (!isTaken && side == Keys) own.queries.reset();
            if (!isTaken || own.sides[side].elementOfModel) own.sides[side] = rest.usual.sides[side];
            if (keepsQueries || (isTaken && !all[layer].sides[side].elementOfModel)) ++taken;
        }
        if (taken > 0) part.planned.push_back({format.name, {{{layer, layer}}}, own});
    }
    return part;
}

Format sideOf(const Format& format, const Format& rest, std::span<const LayerDescription> layers, Side side) {
    return partOf(format, rest, layers, [=](int /*layer*/, Side each) { return each == side; });
}

// In 16 bits, any change sets off rounding noise in all later layers, which would bury the share of one.
Attribution attribute(const LoadedModel& loaded, const Format& format, WindowSpan windows, bool byLayer) {
    const Format exact = parseFormat("fp32");
    const std::vector<LayerDescription>& layers = loaded.model.description().layers;
    std::vector parts{partOf(format, exact, layers, [](int /*layer*/, Side /*side*/) { return true; }),
                      sideOf(format, exact, layers, Keys), sideOf(format, exact, layers, Values)};
    const auto firstLayer = static_cast<int>(parts.size());
    for (int layer = 0; byLayer && layer < std::ssize(layers); ++layer) {
        if (layers[layer].ownsCache())
            parts.push_back(partOf(format, exact, layers, [=](int each, Side /*side*/) { return each == layer; }));
    }

    const LaneKls kls = scoreLanes(loaded, exact, parts, windows, Scalar::F32);
    Attribution attribution{.positions = kls.positions(), .whole = kls.of(0), .sides = {kls.of(1), kls.of(2)}};
    for (int layer = 0, part = firstLayer; byLayer && layer < std::ssize(layers); ++layer)
        attribution.layers.push_back(layers[layer].ownsCache() ? kls.of(part++) : MeasuredKl{0, 0, 0});
    return attribution;
}

void followUp(const AttributionRequest& request, Job& job) {
    requireModelOf(request.run);
    const CompareRequest run = repeatable(request.run);
    std::vector<std::string> names;
    for (const int lane : request.lanes) names.push_back(run.formats.at(lane - 1));
    ModelSetup setup(job, run.model, parseLanes(run.reference, names), run.device);
    for (const std::vector<int32_t>& window : request.windows) setup.requireKnown(window, "the run");
    const CacheShape exact = setup.shapeOf(parseFormat("fp32"), run.ctx);
    setup.requireRoomFor(
        planPass(setup.description(), {exact, exact}, windowDemand(run.ctx), Scalar::F32, setup.backend().info()), 0,
        "Free some memory, or use a run with a smaller --ctx.");
    Model model = setup.loadModel();
    calibrateIfAsked(setup, model, request.windows.front(), job);

    for (const auto& [lane, format] : std::views::zip(request.lanes, setup.formats() | std::views::drop(1))) {
        job.beginActivity(std::format("Tracing the loss of {}", format.name));
        Attribution attribution = attribute({setup, model, job}, format, request.windows);
        attribution.lane = lane;
        job.send(attribution);
    }
}

}  // namespace kvscope
